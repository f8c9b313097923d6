//! How the watchdogs of a job's machines reach each other: one TCP connection for each question.
//!
//! The runtime's own transports would not do, since a machine must answer while all its ranks compute.
//!
//! | From | Bytes |
//! |---|---|
//! | The listener | Its id, since an address such as a container bridge's leads elsewhere on each machine |
//! | The asker | The listener's secret, and a line with the question as JSON |
//! | The listener | The answer as JSON, up to the connection's end |

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::net::if_::InterfaceFlags;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, Shutdown, SockFlag, SockType, SockaddrIn, connect, shutdown, socket,
};
use shmfifo::watchdog::{Answer, Machine, Machines, Question};

/// The addresses of a machine that are tried.
const MOST_ADDRESSES: usize = 12;
/// How long the listener waits for an asker, and how many it serves at once.
const FOR_ASKER: Duration = Duration::from_secs(5);
const MOST_SERVED: usize = 32;

/// What it takes to reach a machine. As text, its fields have commas between them.
#[derive(Clone, PartialEq)]
pub(crate) struct Contact {
    id: u64,
    secret: u128,
    port: u16,
    name: String,
    addresses: Vec<Ipv4Addr>,
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.id, self.secret, self.port, self.name)?;
        self.addresses.iter().try_for_each(|address| write!(f, ",{address}"))
    }
}

impl Contact {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        Some(Self {
            id: fields.next()?.parse().ok()?,
            secret: fields.next()?.parse().ok()?,
            port: fields.next()?.parse().ok()?,
            name: fields.next()?.into(),
            addresses: fields.map(|address| address.parse().ok()).collect::<Option<_>>()?,
        })
    }

    /// A connection by whichever address first leads to this machine's listener, before `end`. Without one, it
    /// says whether some address took the connection and stayed silent, as the kernel of a stopped machine does.
    fn connect(&self, end: Instant) -> Result<TcpStream, bool> {
        let begin = |&address: &Ipv4Addr| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(AddressFamily::Inet, SockType::Stream, flags, None).ok()?;
            let result = connect(
                socket.as_raw_fd(),
                &SockaddrIn::from(SocketAddrV4::new(address, self.port)),
            );
            matches!(result, Ok(()) | Err(Errno::EINPROGRESS)).then(|| TcpStream::from(socket))
        };
        let mut tries = Vec::from_iter(self.addresses.iter().filter_map(begin));
        while let Some(left) =
            end.checked_duration_since(Instant::now()).filter(|_| !tries.is_empty())
        {
            let mut all = Vec::from_iter(
                tries.iter().map(|each| PollFd::new(each.as_fd(), PollFlags::POLLIN)),
            );
            let _ = poll(&mut all, left.as_millis().clamp(1, 60_000) as u16);
            let Some(ready) = all.iter().position(|each| each.any() == Some(true)) else {
                continue;
            };
            let (mut stream, mut heard) = (tries.swap_remove(ready), [0; 8]);
            let read =
                stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(left)));
            if read.and_then(|()| stream.read_exact(&mut heard)).is_ok()
                && heard == self.id.to_le_bytes()
            {
                return Ok(stream);
            }
        }
        Err(tries.iter().any(|each| each.peer_addr().is_ok()))
    }
}

pub(crate) struct Listener {
    socket: Arc<TcpListener>,
    pub(crate) contact: Contact,
}

impl Listener {
    pub(crate) fn new() -> io::Result<Self> {
        let (socket, mut random) = (TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?, [[0; 16]; 2]);
        File::open("/dev/urandom")?.read_exact(random.as_flattened_mut())?;
        let [id, secret] = random.map(u128::from_le_bytes);
        let interfaces =
            nix::ifaddrs::getifaddrs()?.filter(|each| each.flags.contains(InterfaceFlags::IFF_UP));
        let mut addresses = Vec::from_iter(
            interfaces.filter_map(|each| Some(each.address?.as_sockaddr_in()?.ip())),
        );
        // Machines that have only the loopback are containers on one host.
        if addresses.iter().any(|address| !address.is_loopback()) {
            addresses.retain(|address| !address.is_loopback());
        }
        addresses.truncate(MOST_ADDRESSES);
        let name = nix::unistd::gethostname()?
            .to_string_lossy()
            .replace(|c: char| c == ',' || c.is_control(), "?");
        let contact =
            Contact { id: id as u64, secret, port: socket.local_addr()?.port(), name, addresses };
        Ok(Self { socket: Arc::new(socket), contact })
    }
}

fn serve(mut stream: TcpStream, own: &Contact, machine: &Machine) -> io::Result<()> {
    stream.set_read_timeout(Some(FOR_ASKER))?;
    stream.set_write_timeout(Some(FOR_ASKER))?;
    stream.write_all(&own.id.to_le_bytes())?;
    let (mut asker, mut secret, mut question) =
        (BufReader::new((&stream).take(64)), [0; 16], String::new());
    asker.read_exact(&mut secret)?;
    if u128::from_le_bytes(secret) == own.secret {
        asker.read_line(&mut question)?;
        serde_json::to_writer(
            BufWriter::new(&stream),
            &machine.answer(serde_json::from_str(&question)?),
        )?;
    }
    Ok(())
}

pub(crate) struct Network {
    listener: Listener,
    contacts: Vec<Contact>,
    names: Vec<String>,
    own: usize,
    is_reachable: Vec<AtomicBool>,
    server: Option<JoinHandle<()>>,
}

impl Network {
    /// There is none unless the listener is among the `contacts`.
    pub(crate) fn new(listener: Listener, contacts: Vec<Contact>) -> Option<Self> {
        let own = contacts.iter().position(|contact| *contact == listener.contact)?;
        let names = contacts.iter().map(|contact| contact.name.clone()).collect();
        let is_reachable = contacts.iter().map(|_| AtomicBool::new(false)).collect();
        Some(Self { listener, contacts, names, own, is_reachable, server: None })
    }
}

impl Machines for Network {
    fn serve(&mut self, machine: Arc<Machine>) -> io::Result<()> {
        let (socket, shared) =
            (Arc::clone(&self.listener.socket), Arc::new((self.listener.contact.clone(), machine)));
        let listen = move || {
            // Each asker gets a thread, so that one that is slow holds up no other.
            for stream in socket.incoming() {
                let shared = Arc::clone(&shared);
                match stream {
                    Ok(stream) if Arc::strong_count(&shared) <= MOST_SERVED + 1 => {
                        let _ = Builder::new().spawn(move || serve(stream, &shared.0, &shared.1));
                    }
                    // The socket has been shut down.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Ok(stream) => _ = serve(stream, &shared.0, &shared.1),
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        self.server = Some(shmfifo::watchdog::spawn("shmfifo-listen", listen)?);
        Ok(())
    }

    fn names(&self) -> (&[String], usize) {
        (&self.names, self.own)
    }

    fn is_reachable(&self, machine: usize) -> bool {
        self.is_reachable[machine].load(Relaxed)
    }

    fn ask(&self, machine: usize, question: Question, patience: Duration) -> Option<Answer> {
        let contact = &self.contacts[machine];
        let stream = contact.connect(Instant::now() + patience);
        self.is_reachable[machine].fetch_or(!matches!(stream, Err(false)), Relaxed);
        let mut stream = stream.ok()?;
        let question = serde_json::to_string(&question).ok()? + "\n";
        stream.write_all(&[&contact.secret.to_le_bytes(), question.as_bytes()].concat()).ok()?;
        serde_json::from_reader(BufReader::new(stream)).ok()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Some(server) = self.server.take() {
            let _ = shutdown(self.listener.socket.as_raw_fd(), Shutdown::Both);
            let _ = server.join();
        }
    }
}
