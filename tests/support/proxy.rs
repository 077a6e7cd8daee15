//! A TCP proxy that can be cut, go silent or lose replies.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Open,
    Cut,
    Silent,
    NoReplies,
    NoRepliesAfter(&'static str),
}

#[derive(Default)]
struct State {
    mode: Mode,
    clients: HashMap<usize, TcpStream>,
    /// The connections whose replies are lost from now on.
    marked: HashSet<usize>,
    swallowed: usize,
    blanked: Option<&'static str>,
}

impl Proxy {
    pub fn to(address: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let shared = proxy.state.clone();
        std::thread::spawn(move || {
            for (link, client) in listener.incoming().flatten().enumerate() {
                let mut state = shared.lock().unwrap();
                if state.mode != Mode::Cut
                    && let Ok(server) = TcpStream::connect(&address)
                {
                    for (from, to, replies) in [(&client, &server, false), (&server, &client, true)]
                    {
                        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                        let shared = shared.clone();
                        std::thread::spawn(move || relay(&shared, link, from, to, replies));
                    }
                    state.clients.insert(link, client);
                }
            }
        });
        proxy
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.mode = Mode::Cut;
        for (_, client) in state.clients.drain() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Accepts connections, and passes nothing on.
    pub fn silence(&self) {
        self.state.lock().unwrap().mode = Mode::Silent;
    }

    /// Passes requests on, but no replies.
    pub fn drop_replies(&self) {
        self.state.lock().unwrap().mode = Mode::NoReplies;
    }

    /// The same, on each connection from its first request that holds `text`.
    pub fn drop_replies_after(&self, text: &'static str) {
        self.state.lock().unwrap().mode = Mode::NoRepliesAfter(text);
    }

    /// Overwrites `text` in the replies.
    pub fn blank(&self, text: &'static str) {
        self.state.lock().unwrap().blanked = Some(text);
    }

    /// A connection that has lost bytes stays silent in that direction, until it is cut.
    pub fn mend(&self) {
        self.state.lock().unwrap().mode = Mode::Open;
    }

    /// How many bytes it has not passed on.
    pub fn swallowed(&self) -> usize {
        self.state.lock().unwrap().swallowed
    }
}

fn relay(state: &Mutex<State>, link: usize, mut from: TcpStream, mut to: TcpStream, replies: bool) {
    let _ = to.set_nodelay(true);
    let (mut buffer, mut losing) = (vec![0; 1 << 16], false);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut state = state.lock().unwrap();
        if let (Mode::NoRepliesAfter(text), false) = (state.mode, replies)
            && memchr::memmem::find(&buffer[..length], text.as_bytes()).is_some()
        {
            state.marked.insert(link);
        }
        if let Some(text) = state.blanked.filter(|_| replies)
            && let Some(at) = memchr::memmem::find(&buffer[..length], text.as_bytes())
        {
            buffer[at..at + text.len()].fill(b'x');
        }
        losing |= state.mode == Mode::Silent
            || replies && (state.mode == Mode::NoReplies || state.marked.contains(&link));
        state.swallowed += if losing { length } else { 0 };
        drop(state);
        if !losing && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
    state.lock().unwrap().clients.remove(&link);
}
