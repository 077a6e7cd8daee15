//! Stands at the address that the broker advertises, and can hang up in the middle of a handshake.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Two for TLS, `ApiVersions`, `SaslHandshake` and two for SCRAM.
const STEPS: usize = 6;

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: String,
    is_breaking: bool,
    clients: Vec<TcpStream>,
}

impl Relay {
    pub fn before(listener: &str) -> Self {
        let state = Arc::new(Mutex::new(State { target: listener.into(), ..State::default() }));
        let relay =
            Self { address: listener.replace("127.0.0.1", "127.0.0.2"), state: state.clone() };
        let socket = TcpListener::bind(&relay.address).unwrap();
        std::thread::spawn(move || {
            for (count, client) in socket.incoming().flatten().enumerate() {
                let mut state = state.lock().unwrap();
                let server = TcpStream::connect(&state.target).unwrap();
                pass(&client, &server, if state.is_breaking { count % STEPS } else { usize::MAX });
                pass(&server, &client, usize::MAX);
                state.clients.push(client);
            }
        });
        relay
    }

    /// Each connection ends one step later than the last.
    pub fn break_handshakes(&self) {
        self.state.lock().unwrap().is_breaking = true;
    }

    /// Ends every connection, and passes the next ones on whole.
    pub fn lead_to(&self, target: &str) {
        let mut state = self.state.lock().unwrap();
        (state.target, state.is_breaking) = (target.into(), false);
        state.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

/// Hangs up when more than `messages` have come.
fn pass(from: &TcpStream, to: &TcpStream, messages: usize) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let (mut buffer, mut passed) = ([0; 16_384], 0);
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && passed < messages
            && to.write_all(&buffer[..length]).is_ok()
        {
            passed += 1;
        }
        to.shutdown(Shutdown::Write)
    });
}
