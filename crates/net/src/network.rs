//! The supervisor's hold on a guest's network.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cokern_devices::{Device, GuestRam, Net, Tap};
use cokern_host::Process;
use cokern_protocol::Interface;

use crate::error::failed;
use crate::keeper::{Grant, Request};
use crate::ledger::Lock;
use crate::options::Mode;
use crate::resolv_conf::ResolvConf;
use crate::settle::finish;
use crate::subnet::{PREFIX_LENGTH, gateway};
use crate::tap::{BRIDGE_PREFIX, NAT_PREFIX};
use crate::watched::Watched;
use crate::{Error, Options, dns, identity};

/// Dropping it removes everything, and waits until that is done. The fields drop in order: the tap
/// and its route go before the address is free again.
pub struct Network {
    tap: Tap,
    keeper: Keeper,
    mac: [u8; 6],
    grant: Grant,
}

/// It cleans up when its stdin closes, as it also does when we are killed.
struct Keeper {
    child: Child,
    supervisor: Process,
}

impl Keeper {
    fn spawn(libexec: &Path, supervisor: Process) -> Result<Self, Error> {
        let program = libexec.join("cokern-net");
        let child = Command::new(&program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|cause| Error::Spawn(program, cause))?;
        Ok(Self { child, supervisor })
    }

    fn ask(&mut self, request: &Request) -> io::Result<Result<Grant, String>> {
        let stdin = self.child.stdin.as_mut().expect("it was piped");
        stdin.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        let mut reply = String::new();
        BufReader::new(self.child.stdout.take().expect("it was piped")).read_line(&mut reply)?;
        if reply.is_empty() {
            return Err(io::Error::other("cokern-net has ended"));
        }
        Ok(serde_json::from_str(&reply)?)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !self.child.wait().is_ok_and(|status| status.success()) {
            finish(Lock::take(), Some(self.supervisor));
        }
    }
}

fn load_modules() -> Result<(), Error> {
    for (module, device) in [("tun", Tap::DEVICE), ("vhost_net", Net::DEVICE)] {
        if !Path::new(device).exists() {
            cokern_host::modprobe(module).map_err(|cause| Error::Module(module, cause))?;
        }
    }
    Ok(())
}

impl Network {
    /// A guest that restarts gets its `old_address`, unless that is in use.
    pub fn open(
        options: &Options,
        guest_name: &str,
        old_address: Option<Ipv4Addr>,
        libexec: &Path,
    ) -> Result<Option<Self>, Error> {
        let (prefix, bridge) = match &options.mode {
            Mode::None | Mode::Via(_) => return Ok(None),
            Mode::Nat => (NAT_PREFIX, None),
            Mode::Bridge(name) => (BRIDGE_PREFIX, Some(name.clone())),
        };
        load_modules()?;
        let supervisor = Process::with_id(std::process::id()).map_err(failed("read /proc"))?;
        let request = Request {
            name: guest_name.into(),
            tap: format!("{prefix}{}", supervisor.pid),
            mac: identity::mac(guest_name),
            supervisor,
            bridge,
            old_address,
            publishes: options.publish.clone(),
        };
        let mut keeper = Keeper::spawn(libexec, supervisor)?;
        let tap = Tap::create(&request.tap).map_err(failed("make a tap"))?;
        let reply = keeper.ask(&request).map_err(failed("set up the network"))?;
        let grant = reply.map_err(Error::Keeper)?;
        Ok(Some(Self {
            tap,
            keeper,
            mac: request.mac,
            grant,
        }))
    }

    pub fn interface(&self) -> Interface {
        let Some(address) = self.grant.address else {
            return Interface::Dhcp;
        };
        // Ours comes first, or `host` could be found in one of the others.
        let mut search = vec![dns::DOMAIN.into()];
        search.extend(ResolvConf::of_host().search);
        Interface::Static {
            address,
            prefix_length: PREFIX_LENGTH,
            gateway: gateway(address),
            name_server: gateway(address),
            search,
        }
    }

    /// `None` on a bridge, where the guest finds its own.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.grant.address
    }

    pub fn warnings(&self) -> Vec<String> {
        self.grant.warnings.clone()
    }

    /// Drop it before `self`.
    pub fn device(&self, ram: &GuestRam) -> Result<Box<dyn Device>, Error> {
        let tap = self.tap.try_clone().map_err(failed("share the tap"))?;
        let net = Net::new(ram, tap, self.mac, self.grant.mtu)?;
        let device = Watched::new(net, &self.keeper.child).map_err(failed("watch cokern-net"))?;
        Ok(Box::new(device))
    }
}
