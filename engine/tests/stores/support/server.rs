//! A stand-in for an agent's HTTP service, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Receiver<String>,
}

impl Server {
    /// Gives every request the same answer, for as long as the tests run.
    pub(crate) fn answering(status: u16, body: &'static str) -> Self {
        Self::answering_each([status], body)
    }

    /// Answers with each of `statuses` in turn, round and round.
    pub(crate) fn answering_each<const N: usize>(statuses: [u16; N], body: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for (stream, status) in listener.incoming().flatten().zip(statuses.into_iter().cycle()) {
                let mut reader = BufReader::new(&stream);
                let mut request = String::new();
                while reader.read_line(&mut request).is_ok_and(|length| length > 2) {}
                let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
                let _ = seen.send(request);
                let _ = write!(&stream, "HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            }
        });
        Self { url, requests }
    }

    /// The requests since the last call, each with its head and its body.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}
