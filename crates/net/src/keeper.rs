//! The life of cokern-net: set one guest's network up, keep it so, and take it down.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;

use cokern_host::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::changes::Changes;
use crate::conntrack::{self, Flow};
use crate::error::failed;
use crate::ledger::{Attachment, Lease, Ledger, Lock, Nat};
use crate::link::{self, Routes};
use crate::publish::{Protocol, Publish};
use crate::resolv_conf::ResolvConf;
use crate::settle::{settle, sweep, tell};
use crate::subnet::{self, Block};
use crate::{Error, dns, port, tap};

/// Enough for all but published ports.
const OTHER_DESCRIPTORS: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub name: String,
    pub tap: String,
    pub mac: [u8; 6],
    pub supervisor: Process,
    /// `None` for NAT.
    pub bridge: Option<String>,
    pub publishes: Vec<Publish>,
    pub old_address: Option<Ipv4Addr>,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub address: Option<Ipv4Addr>,
    pub mtu: u16,
    pub warnings: Vec<String>,
}

struct Keeper {
    request: Request,
    process: Process,
    /// They close after the rules have gone.
    ports: Vec<Socket>,
}

/// Reads a request from stdin and answers on stdout. Returns once stdin closes and all is undone.
pub fn keep() -> Result<(), Error> {
    // At shutdown every process gets SIGTERM, and the guest needs its network to stop.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    let Some(Ok(line)) = io::stdin().lines().next() else {
        return Ok(());
    };
    let mut keeper = Keeper {
        request: serde_json::from_str(&line).map_err(failed("read the supervisor's request"))?,
        process: Process::with_id(std::process::id()).map_err(failed("read /proc"))?,
        ports: Vec::new(),
    };
    let kept = keeper.serve();

    let supervisor = keeper.request.supervisor;
    if supervisor.is_doomed() {
        // Its tap goes with it.
        supervisor.wait(None);
    }
    let mut lock = Lock::take()?;
    if (lock.ledger.leases.iter()).any(|lease| lease.supervisor == supervisor) {
        tell(&settle(&mut lock, Some(supervisor))?);
    }
    kept
}

fn reply(outcome: Result<&Grant, String>) {
    let line = serde_json::to_string(&outcome).expect("a grant is plain data");
    // A supervisor that has died is noticed by its closing stdin.
    let _ = writeln!(io::stdout(), "{line}");
}

impl Keeper {
    fn serve(&mut self) -> Result<(), Error> {
        let changes = Changes::subscribe().map_err(failed("follow the host's firewall"));
        let (mut changes, grant) = match changes.and_then(|changes| Ok((changes, self.arrive()?))) {
            Ok(both) => both,
            Err(error) => {
                reply(Err(error.to_string()));
                return Ok(());
            }
        };
        reply(Ok(&grant));

        let mut told = grant.warnings;
        let answer = || {
            let warnings = (self.maintain()).unwrap_or_else(|error| vec![error.to_string()]);
            tell(warnings.iter().filter(|warning| !told.contains(warning)));
            told = warnings;
        };
        (changes.follow(io::stdin().as_fd(), answer)).map_err(failed("follow the host's firewall"))
    }

    /// One keeper does this for all.
    fn maintain(&self) -> Result<Vec<String>, Error> {
        let mut keepers = Ledger::read()?.leases.into_iter().map(|lease| lease.keeper);
        if keepers.find(|keeper| !keeper.is_doomed()) != Some(self.process) {
            return Ok(Vec::new());
        }
        settle(&mut Lock::take()?, None)
    }

    fn arrive(&mut self) -> Result<Grant, Error> {
        sweep();
        let mut lock = Lock::take()?;
        match self.request.bridge.clone() {
            Some(name) => self.join(&mut lock, &name),
            None => self.route(&mut lock),
        }
    }

    /// A sweep knows only of leases. One that has found none must not be followed by a new one.
    fn check_supervisor(&self) -> Result<(), Error> {
        if self.request.supervisor.is_doomed() {
            return Err(failed("set up the network")(io::ErrorKind::BrokenPipe));
        }
        Ok(())
    }

    fn lease(&self, lock: &mut Lock, attachment: Attachment) -> Result<Vec<String>, Error> {
        lock.ledger.leases.push(Lease {
            name: self.request.name.clone(),
            tap: self.request.tap.clone(),
            supervisor: self.request.supervisor,
            keeper: self.process,
            attachment,
        });
        lock.save()?;
        settle(lock, None)
    }

    fn join(&self, lock: &mut Lock, name: &str) -> Result<Grant, Error> {
        let links = link::all()?;
        let bridge = link::bridge(&links, name)?;
        let attachment = Attachment::Bridge {
            bridge: bridge.id(),
            mac: self.request.mac,
        };
        let mtu = tap::join(&self.request.tap, bridge, &links)?;
        self.check_supervisor()?;
        let mut warnings = self.lease(lock, attachment)?;
        if !bridge.has_flag("UP") {
            warnings.push(format!(
                "the bridge {name:?} is down; bring it up with `ip link set {name:?} up`"
            ));
        }
        if let Some(seconds) = bridge.forwarding_delay() {
            warnings.push(format!(
                "the bridge {name:?} runs STP, and passes nothing for the guest's first {seconds} s"
            ));
        }
        Ok(Grant {
            address: None,
            mtu,
            warnings,
        })
    }

    fn route(&mut self, lock: &mut Lock) -> Result<Grant, Error> {
        let Request { tap, publishes, .. } = &self.request;
        let routes = Routes::read()?;
        let address = choose_address(&self.request, &routes, &lock.ledger)?;
        tap::route(tap, address, !publishes.is_empty())?;
        self.check_supervisor()?;
        allow_descriptors(publishes);
        self.ports = port::hold(publishes)?;
        let name_server = dns::serve(tap, subnet::gateway(address)).map_err(failed("serve DNS"))?;
        let nat = Nat {
            address,
            name_server,
            publishes: publishes.clone(),
        };
        let mut warnings = self.lease(lock, Attachment::Nat(nat))?;

        if let Some(interface) = routes.detour(address, tap) {
            warnings.push(format!(
                "the host's policy routing sends the guest's packets to {interface:?}; run: \
                 ip rule add pref 1 to {} lookup main",
                Block::subnet_of(address)
            ));
        }
        if publishes.iter().any(is_udp) {
            let local: Vec<_> = routes.local().collect();
            let forgotten = conntrack::forget(|flow| is_for_guest(flow, publishes, &local));
            let error = forgotten.map_err(failed("redirect earlier UDP senders to the guest"));
            warnings.extend(error.err().map(|error| error.to_string()));
        }
        Ok(Grant {
            address: Some(address),
            mtu: tap::ETHERNET_MTU,
            warnings,
        })
    }
}

fn choose_address(request: &Request, routes: &Routes, ledger: &Ledger) -> Result<Ipv4Addr, Error> {
    let servers = [ResolvConf::of_host(), ResolvConf::of_resolved()].map(|file| file.servers);
    let mut taken: Vec<_> = routes.foreign().collect();
    for server in servers.concat() {
        if let SocketAddr::V4(server) = server {
            taken.push(Block::new(*server.ip(), 32));
        }
    }
    let guests = ledger.leases.iter().filter_map(Lease::nat);
    let guests: Vec<_> = guests.map(|nat| nat.address).collect();
    subnet::choose(&request.name, request.old_address, &taken, &guests).ok_or(Error::NoSubnet)
}

/// If this fails, so does the port that finds no descriptor.
fn allow_descriptors(publishes: &[Publish]) {
    let ports: usize = publishes.iter().map(|publish| publish.host.0.len()).sum();
    let current = Some((ports + OTHER_DESCRIPTORS) as u64);
    let maximum = getrlimit(Resource::Nofile).maximum.max(current);
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

fn is_udp(publish: &Publish) -> bool {
    publish.protocol == Protocol::Udp
}

fn is_for_guest(flow: &Flow<'_>, publishes: &[Publish], local: &[Block]) -> bool {
    let Some((address, port)) = flow.udp_destination() else {
        return false;
    };
    let is_there = |publish: &Publish| match publish.address {
        Ipv4Addr::UNSPECIFIED => local.iter().any(|block| block.contains(address)),
        only => only == address,
    };
    (publishes.iter())
        .any(|publish| is_udp(publish) && publish.host.0.contains(&port) && is_there(publish))
}
