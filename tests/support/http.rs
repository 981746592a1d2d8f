//! A web server on loopback that gives whatever answer it was last told to.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

type Answer = Box<dyn Fn(&str) -> Vec<u8> + Send>;

pub struct WebServer {
    pub address: String,
    answer: Arc<Mutex<Answer>>,
    requests: Arc<Mutex<Vec<String>>>,
}

/// An answer after which the connection is closed. Any other leaves it open and silent.
pub fn response(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [
        format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.as_ref().len()
        )
        .as_bytes(),
        body.as_ref(),
    ]
    .concat()
}

impl WebServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            answer: Arc::new(Mutex::new(Box::new(|_| Vec::new()))),
            requests: Arc::default(),
        };
        let (answer, requests) = (server.answer.clone(), server.requests.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join("\n");
                let bytes = answer.lock().unwrap()(&request);
                requests.lock().unwrap().push(request);
                let _ = client.write_all(&bytes);
                if !String::from_utf8_lossy(&bytes).contains("Connection: close") {
                    stalled.push(client);
                }
            }
        });
        server
    }

    pub fn answer_with(&self, answer: impl Fn(&str) -> Vec<u8> + Send + 'static) {
        *self.answer.lock().unwrap() = Box::new(answer);
    }

    pub fn answer(&self, bytes: Vec<u8>) {
        self.answer_with(move |_| bytes.clone());
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
