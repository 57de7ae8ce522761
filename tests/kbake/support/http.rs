//! Reads the requests that a stand-in is sent.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

pub(crate) struct Request<'a> {
    pub(crate) method: String,
    pub(crate) path: String,
    headers: HashMap<String, String>,
    pub(crate) body: &'a [u8],
}

impl Request<'_> {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

pub(crate) fn read<'a>(
    reader: &mut impl BufRead,
    buffer: &'a mut Vec<u8>,
) -> io::Result<Option<Request<'a>>> {
    let head = reader.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let Some((first, rest)) = head.split_first() else { return Ok(None) };
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
    let fields = rest.iter().filter_map(|line| line.split_once(':'));
    let headers: HashMap<_, _> =
        fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    if buffer.len() < length {
        *buffer = vec![0; length];
    }
    Read::read_exact(reader, &mut buffer[..length])?;
    Ok(Some(Request { method: method.into(), path: path.into(), headers, body: &buffer[..length] }))
}
