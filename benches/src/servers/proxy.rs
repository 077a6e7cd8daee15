//! A TCP proxy that lengthens each round trip without limiting how much is in flight.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// Serves on a loopback port until the process ends.
pub fn start(upstream: String, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = upstream.clone();
            thread::spawn(move || relay(&client, &TcpStream::connect(upstream)?, delay));
        }
    });
    Ok(address)
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (queue, queued) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = io::copy(&mut server, &mut client);
            client.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            let _ = queued.into_iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                server.write_all(&bytes)
            });
            server.shutdown(Shutdown::Both)
        });
        let mut buffer = vec![0; 256 << 10];
        while let Ok(len @ 1..) = client.read(&mut buffer) {
            if queue.send((Instant::now() + delay, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
        drop(queue);
    });
    Ok(())
}
