use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use server_tests::{HOST, PATIENCE, Proxy, eventually};

struct Network {
    listener: TcpListener,
    proxy: Proxy,
}

impl Network {
    fn new() -> Self {
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        let proxy = Proxy::new(listener.local_addr().unwrap());
        Self { listener, proxy }
    }

    /// The client's and the server's end of a new link.
    fn link(&self) -> (TcpStream, TcpStream) {
        let before = self.proxy.accepted();
        let client = TcpStream::connect(self.proxy.address()).unwrap();
        eventually("the link opens", || self.proxy.accepted() > before);
        (client, self.listener.accept().unwrap().0)
    }
}

fn receive(mut end: &TcpStream, patience: Duration) -> Option<String> {
    end.set_read_timeout(Some(patience)).unwrap();
    let mut buffer = [0; 64];
    let length = end.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn hears(end: &TcpStream, text: &str) {
    assert_eq!(receive(end, PATIENCE).as_deref(), Some(text));
}

fn hears_nothing(end: &TcpStream) {
    assert_eq!(receive(end, Duration::from_millis(100)), None);
}

fn round_trip((client, server): &mut (TcpStream, TcpStream)) {
    client.write_all(b"ping").unwrap();
    hears(server, "ping");
    server.write_all(b"pong").unwrap();
    hears(client, "pong");
}

#[test]
fn round_trips_are_delayed_and_counted() {
    let network = Network::new();
    let delay = Duration::from_millis(20);
    network.proxy.set_delay(delay);
    let mut link = network.link();
    let start = Instant::now();
    (0..3).for_each(|_| round_trip(&mut link));
    assert!(start.elapsed() >= 3 * delay);
    assert_eq!(network.proxy.round_trips(), 3);
}

#[test]
fn silence_holds_back_data_and_closes_until_it_ends() {
    let network = Network::new();
    let (mut client, server) = network.link();
    network.proxy.silence_open_links();
    client.write_all(b"late").unwrap();
    drop(client);
    eventually("the client has left", || network.proxy.clients() == 0);
    assert_eq!(network.proxy.take_most_clients(), 1);
    round_trip(&mut network.link());
    hears_nothing(&server);
    network.proxy.resume();
    hears(&server, "late");
    hears(&server, "");
}

#[test]
fn a_reply_can_stop_halfway() {
    let network = Network::new();
    let (client, mut server) = network.link();
    network.proxy.silence_mid_reply(4);
    server.write_all(b"halfway").unwrap();
    hears(&client, "half");
    hears_nothing(&client);
}

#[test]
fn a_handshake_stalls_after_the_given_round_trips() {
    let network = Network::new();
    network.proxy.stall_handshakes(1);
    let mut link = network.link();
    round_trip(&mut link);
    link.0.write_all(b"login").unwrap();
    hears(&link.1, "login");
    link.1.write_all(b"welcome").unwrap();
    hears_nothing(&link.0);
}

#[test]
fn a_cut_closes_both_ends() {
    let network = Network::new();
    let (client, server) = network.link();
    network.proxy.cut();
    hears(&client, "");
    hears(&server, "");
    eventually("the link is gone", || network.proxy.links() == 0);
}
