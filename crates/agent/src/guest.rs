//! The agent's work in a guest: obey the supervisor, and serve its clients over vsock.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use cokern_protocol::control::{AgentMessage, HostMessage, MESSAGE_LENGTH};
use cokern_protocol::export::Import;
use cokern_protocol::vsock::{self, AgentListener};
use cokern_protocol::{Interface, Token};

use crate::children::Child;
use crate::failure::{Context, Failure, MORE_MEMORY, ONE_BUILD};
use crate::init::{self, Init};
use crate::nbd::export;
use crate::nbd::import::Imported;
use crate::network::Router;
use crate::session::{self, MainObserver};
use crate::{clock, console, names, network, power};

const SUPERVISOR_CURE: &str = "check that the supervisor runs and that the host has vhost_vsock";

struct Guest {
    control: File,
    main: Mutex<Option<Arc<Child>>>,
    /// Another program is process 1.
    beside_init: bool,
}

/// What is left to do once the machine is set up.
pub struct Duties {
    pub interface: Option<Interface>,
    pub imports: Vec<Import>,
    pub router: Router,
    pub init: Option<Init>,
    pub follows_clock: bool,
}

pub fn serve(token: Token, host_port: u32, duties: Duties) -> Result<Infallible, Failure> {
    let listener = AgentListener::bind().context(
        "listen on vsock",
        "use a kernel with CONFIG_VIRTIO_VSOCKETS",
    )?;
    let control = vsock::connect_to_host(host_port, &token)
        .context("reach the supervisor", SUPERVISOR_CURE)?;
    let guest = Arc::new(Guest {
        control: control.into(),
        main: Mutex::new(None),
        beside_init: duties.init.is_some(),
    });

    let shared = Arc::clone(&guest);
    thread::Builder::new()
        .spawn(move || accept_sessions(&listener, token, &shared))
        .context("start a thread", MORE_MEMORY)?;
    if !guest.beside_init {
        (thread::Builder::new().spawn(console::offer_shell))
            .context("start a thread", MORE_MEMORY)?;
    }

    if duties.interface == Some(Interface::Dhcp) {
        let guest = Arc::clone(&guest);
        network::lease_in_background(move |address, servers| {
            // Neither is a reason to end a running guest.
            let _ = servers
                .resolv_conf()
                .map(|text| names::set_resolv_conf(&text));
            let _ = guest.send(AgentMessage::Leased(address));
        });
    }

    obey(&guest, duties)
}

fn obey(guest: &Arc<Guest>, mut duties: Duties) -> Result<Infallible, Failure> {
    let answer = |message| (guest.send(message)).context("answer the supervisor", SUPERVISOR_CURE);
    let mut start_init =
        || (duties.init.take().map_or(Ok(()), Init::start)).context("start the init", MORE_MEMORY);
    let mut imported = Imported::default();
    let (mut ready, mut leaving, mut linked) = (false, false, false);
    loop {
        match guest
            .receive()
            .context("hear from the supervisor", SUPERVISOR_CURE)?
        {
            HostMessage::SetClock(nanoseconds) => {
                clock::set(nanoseconds).context("set the clock", "check the host's own")?;
                if !std::mem::replace(&mut ready, true) {
                    if duties.follows_clock {
                        (clock::follow_host_in_background())
                            .context("follow the host's clock", ONE_BUILD)?;
                    }
                    if duties.imports.is_empty() {
                        start_init()?;
                    }
                    answer(AgentMessage::Ready)?;
                }
            }
            HostMessage::LinkAdded(_) if !linked => {
                linked = guest.set_up_links(duties.interface.as_ref());
            }
            // The kernel's own events tell which links there are.
            HostMessage::LinkAdded(_) => {}
            HostMessage::LinkRemoved(cid) => {
                imported.lose(cid);
                duties.router.remove(cid);
            }
            HostMessage::Route(cid) => answer(match duties.router.add(cid) {
                true => AgentMessage::Routing(cid),
                false => AgentMessage::NotRouting(cid),
            })?,
            HostMessage::AttachDisks => {
                imported = Imported::attach(&duties.imports)?;
                start_init()?;
                answer(AgentMessage::DisksAttached)?;
            }
            HostMessage::Terminate if guest.terminate_main() && !guest.beside_init => {}
            HostMessage::Terminate | HostMessage::PowerOff if guest.beside_init => {
                if !std::mem::replace(&mut leaving, true) {
                    export::end_all();
                    init::ask_to_shut_down().context("start a thread", MORE_MEMORY)?;
                }
            }
            HostMessage::Terminate | HostMessage::PowerOff => {
                let _ = guest.send(AgentMessage::PoweringOff);
                export::end_all();
                return power::off();
            }
        }
    }
}

fn accept_sessions(listener: &AgentListener, token: Token, guest: &Arc<Guest>) {
    loop {
        let Ok(caller) = listener.accept() else {
            // Out of memory or of descriptors, until some session ends.
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let guest = Arc::clone(guest);
        // Whatever goes wrong closes the connection, which tells the client.
        let _ = thread::Builder::new().spawn(move || {
            let stream = caller.authenticate(&token)?;
            if guest.beside_init {
                init::follow().ok()?;
            }
            session::serve(stream.into(), &*guest).ok()
        });
    }
}

impl Guest {
    fn main(&self) -> MutexGuard<'_, Option<Arc<Child>>> {
        self.main.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(&self) -> io::Result<HostMessage> {
        let mut bytes = [0; MESSAGE_LENGTH];
        (&self.control).read_exact(&mut bytes)?;
        HostMessage::decode(bytes).map_err(io::Error::other)
    }

    fn send(&self, message: AgentMessage) -> io::Result<()> {
        (&self.control).write_all(&message.encode())
    }

    /// Returns whether that has begun. A failure is no reason to end a running guest.
    fn set_up_links(self: &Arc<Self>, interface: Option<&Interface>) -> bool {
        let router = match interface {
            Some(Interface::Routed { router, .. }) => Some(router.clone()),
            _ => None,
        };
        let guest = Arc::clone(self);
        network::set_up_links_in_background(self.beside_init, router, move |cid| {
            // The reading thread notices a broken connection.
            let _ = guest.send(AgentMessage::LinkUp(cid));
        })
    }

    /// Returns whether there was a main command.
    fn terminate_main(&self) -> bool {
        self.main()
            .as_ref()
            .is_some_and(|child| child.signal(libc::SIGTERM))
    }
}

impl MainObserver for Guest {
    fn started(&self, child: Arc<Child>) {
        *self.main() = Some(child);
        // The reading thread notices a broken connection.
        let _ = self.send(AgentMessage::MainStarted);
    }

    fn exited(&self, status: u8) {
        *self.main() = None;
        let _ = self.send(AgentMessage::MainExited(status));
    }
}
