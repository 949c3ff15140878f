//! A loopback proxy that plays a slow or faulty network.

mod link;

use std::mem;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::SockRef;

use crate::HOST;
use link::{Flow, Link};

/// Forwards TCP to one server. Each connection through it is a *link*, with two threads.
///
/// A silent link holds back data and closes in both directions, as a network that drops packets
/// would, and delivers them on [`resume`](Self::resume). Unlike on such a network, the kernel
/// still acknowledges packets, so no TCP timeout fires.
#[derive(Debug)]
pub struct Proxy {
    listener: TcpListener,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    links: Mutex<Links>,
    meter: Arc<Meter>,
}

#[derive(Debug, Default)]
struct Links {
    open: Vec<Weak<Link>>,
    accepted: usize,
    most_clients: usize,
    new_flow: Flow,
}

/// What all links read and write on every round trip.
#[derive(Debug, Default)]
struct Meter {
    delay_nanos: AtomicU64,
    round_trips: AtomicU64,
}

impl Proxy {
    /// Starts forwarding to `server`, with no delay.
    pub fn new(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        SockRef::from(&listener).listen(1024).unwrap();
        let shared = Arc::<Shared>::default();
        let acceptor = thread::spawn({
            let (listener, shared) = (listener.try_clone().unwrap(), shared.clone());
            move || {
                while let Ok((client, _)) = listener.accept() {
                    shared.admit(client, server);
                }
            }
        });
        Self {
            listener,
            shared,
            acceptor: Some(acceptor),
        }
    }

    /// Starts forwarding to `server`, with [`set_delay`](Self::set_delay).
    pub fn with_delay(server: SocketAddr, round_trip: Duration) -> Self {
        let proxy = Self::new(server);
        proxy.set_delay(round_trip);
        proxy
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    /// The port of [`address`](Self::address).
    pub fn port(&self) -> u16 {
        self.address().port()
    }

    /// Adds this much to every round trip, all of it on the way to the server, which costs one
    /// timer and not two. Requests that are sent together are delayed together.
    pub fn set_delay(&self, round_trip: Duration) {
        let nanos = round_trip.as_nanos().try_into().unwrap();
        self.shared.meter.delay_nanos.store(nanos, Relaxed);
    }

    /// Silences every link, open or new.
    pub fn silence(&self) {
        self.set_flow_of_new_links(Flow::Silent);
        self.silence_open_links();
    }

    /// Silences the open links, as a firewall that forgot them would. New ones work.
    pub fn silence_open_links(&self) {
        self.set_flow_of_open_links(Flow::Silent);
    }

    /// Silences each open link once it has carried `bytes` more from the server.
    pub fn silence_mid_reply(&self, bytes: usize) {
        self.set_flow_of_open_links(Flow::ForBytes(bytes));
    }

    /// Silences each new link when the server answers after `round_trips` of them. Zero holds
    /// back its first byte. Open links work.
    pub fn stall_handshakes(&self, round_trips: usize) {
        self.set_flow_of_new_links(Flow::ForRoundTrips(round_trips));
    }

    /// Lets new links work. The silent ones stay silent.
    pub fn resume_new_links(&self) {
        self.set_flow_of_new_links(Flow::Free);
    }

    /// Lets all links work, and delivers what they held back.
    pub fn resume(&self) {
        self.resume_new_links();
        self.set_flow_of_open_links(Flow::Free);
    }

    /// Closes both ends of the open links, and loses what they held back.
    pub fn cut(&self) {
        self.set_flow_of_open_links(Flow::Cut);
    }

    /// Cuts the silent links alone.
    pub fn cut_silent_links(&self) {
        for link in self.open_links().iter().filter(|link| link.is_silent()) {
            link.set_flow(Flow::Cut);
        }
    }

    /// How often the server has begun to answer, over all links. A greeting counts as one.
    pub fn round_trips(&self) -> u64 {
        self.shared.meter.round_trips.load(Relaxed)
    }

    /// How many clients have connected so far.
    pub fn accepted(&self) -> usize {
        self.shared.links.lock().unwrap().accepted
    }

    /// How many links are open. A silent one is, whatever its ends have done.
    pub fn links(&self) -> usize {
        self.open_links().len()
    }

    /// How many links have a client that has not hung up.
    pub fn clients(&self) -> usize {
        self.shared.links.lock().unwrap().clients()
    }

    /// The most [`clients`](Self::clients) since the last call. It is counted as each one
    /// connects, so no peak is too short to show.
    pub fn take_most_clients(&self) -> usize {
        let mut links = self.shared.links.lock().unwrap();
        let now = links.clients();
        mem::replace(&mut links.most_clients, now)
    }

    fn open_links(&self) -> Vec<Arc<Link>> {
        self.shared.links.lock().unwrap().iter().collect()
    }

    fn set_flow_of_open_links(&self, flow: Flow) {
        for link in self.open_links() {
            link.set_flow(flow);
        }
    }

    fn set_flow_of_new_links(&self, flow: Flow) {
        self.shared.links.lock().unwrap().new_flow = flow;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // This fails the blocked `accept`.
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
        self.cut();
    }
}

impl Shared {
    /// A client of a server that is down is hung up on.
    fn admit(&self, client: TcpStream, server: SocketAddr) {
        let server = TcpStream::connect(server);
        let mut links = self.links.lock().unwrap();
        links.accepted += 1;
        links.open.retain(|link| link.strong_count() > 0);
        if let Ok(server) = server {
            let link = Link::start(client, server, links.new_flow, self.meter.clone());
            links.open.push(link);
            links.most_clients = links.most_clients.max(links.clients());
        }
    }
}

impl Links {
    fn iter(&self) -> impl Iterator<Item = Arc<Link>> {
        self.open.iter().filter_map(Weak::upgrade)
    }

    fn clients(&self) -> usize {
        self.iter().filter(|link| !link.client_has_left()).count()
    }
}
