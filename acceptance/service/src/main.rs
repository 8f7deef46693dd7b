//! A server that answers `GET /N` with the commonest length of the Collatz sequences below N.
//!
//! It listens on a free loopback port, and writes its address to the file `address`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, iter, thread};

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    fs::write("address", listener.local_addr()?.to_string())?;
    for stream in listener.incoming() {
        thread::spawn(move || answer(&stream?));
    }
    Ok(())
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let request: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let limit = request.first().and_then(|line| line.split([' ', '/']).nth(2)?.parse().ok()).unwrap_or(0);
    let mut lengths = BTreeMap::<usize, u64>::new();
    for start in 1..limit {
        let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        *lengths.entry(iter::successors(Some(start), next).count()).or_default() += 1;
    }
    writeln!(stream, "HTTP/1.0 200 OK\r\n\r\n{:?}", lengths.into_iter().max_by_key(|&(_, count)| count))
}
