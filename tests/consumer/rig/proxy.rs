//! A TCP proxy that can be cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub port: u16,
    /// The open connections, or `None` while it is cut.
    links: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn to(address: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            links: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let links = proxy.links.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let (Some(links), Ok(server)) =
                    (&mut *links.lock().unwrap(), TcpStream::connect(&address))
                {
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let (mut from, mut to) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap());
                        std::thread::spawn(move || {
                            std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
                        });
                    }
                    links.push(client);
                }
            }
        });
        proxy
    }

    pub fn cut(&self) {
        for link in self.links.lock().unwrap().take().unwrap_or_default() {
            let _ = link.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.links.lock().unwrap().get_or_insert_default();
    }
}
