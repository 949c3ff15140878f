//! A stand-in for a database: a TCP server on loopback that answers each byte with itself.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// Answered at once.
pub const PING: u8 = b'p';
/// Answered after 20 ms.
pub const QUERY: u8 = b'q';
/// Answered after 30 ms.
pub const LOGIN: u8 = b'l';

pub fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(stream));
        }
    });
    Ok(address)
}

fn serve(mut stream: TcpStream) -> io::Result<()> {
    let mut request = [0];
    loop {
        stream.read_exact(&mut request)?;
        thread::sleep(Duration::from_millis(match request[0] {
            QUERY => 20,
            LOGIN => 30,
            _ => 0,
        }));
        stream.write_all(&request)?;
    }
}

/// The client's side of one round trip.
pub fn ask(stream: &mut TcpStream, request: u8, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(&[request])?;
    stream.read_exact(&mut [0])
}
