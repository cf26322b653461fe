//! Finding the status in a gRPC-Web body, which carries its trailers as a last, marked message.
//!
//! Each message has a prefix: one byte of flags, and four of length. The scanner skips the
//! ordinary ones, and keeps only the trailers. The text variant is the same in base64.

use base64::Engine;
use bytes::Buf;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::hints::BASE64;

const PREFIX: usize = 5;
const COMPRESSED: u8 = 0x01;
const TRAILERS: u8 = 0x80;
const MAX_TRAILER_BYTES: usize = 64 * 1024;
const MAX_TRAILER_LINES: usize = 1024;

/// What a piece of the body held.
pub(super) enum Found {
    Nothing,
    Message,
    Trailers(Box<HeaderMap>),
    /// The status can't be had: the trailers are compressed or too long, or the data is not in one
    /// piece of memory.
    Unreadable,
}

pub(super) struct Scanner {
    /// For the text variant, the characters that don't yet make a group of four.
    text: Option<Vec<u8>>,
    /// What is left of the current ordinary message.
    skip: usize,
    /// The prefix so far, and after a trailers' prefix, the trailers so far.
    kept: Vec<u8>,
}

impl Scanner {
    pub(super) fn new(is_text: bool) -> Self {
        Self { text: is_text.then(Vec::new), skip: 0, kept: Vec::new() }
    }

    #[cold]
    pub(super) fn scan(&mut self, data: &impl Buf) -> Found {
        if data.chunk().len() < data.remaining() {
            return Found::Unreadable;
        }
        let Some(text) = &mut self.text else { return self.scan_bytes(data.chunk()) };
        text.extend_from_slice(data.chunk());
        let whole = text.len() / 4 * 4;
        let mut bytes = Vec::new();
        // A server pads wherever it flushes, so the text is decoded group by group.
        for group in text[..whole].chunks(4) {
            if BASE64.decode_vec(group, &mut bytes).is_err() {
                return Found::Trailers(Box::default());
            }
        }
        text.drain(..whole);
        self.scan_bytes(&bytes)
    }

    fn scan_bytes(&mut self, mut bytes: &[u8]) -> Found {
        let mut found = Found::Nothing;
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            bytes = &bytes[skipped..];
            if !self.keep(PREFIX, &mut bytes) {
                return found;
            }
            let (flags, length) = (self.kept[0], (&self.kept[1..]).get_u32() as usize);
            if flags & TRAILERS == 0 {
                (self.skip, found) = (length, Found::Message);
                self.kept.clear();
            } else if flags & COMPRESSED != 0 || length > MAX_TRAILER_BYTES {
                return Found::Unreadable;
            } else if self.keep(PREFIX + length, &mut bytes) {
                return Found::Trailers(Box::new(trailers(&self.kept[PREFIX..])));
            } else {
                return found;
            }
        }
    }

    /// Takes from `bytes` until `length` are kept, and says whether they are.
    fn keep(&mut self, length: usize, bytes: &mut &[u8]) -> bool {
        let (taken, rest) = bytes.split_at(length.saturating_sub(self.kept.len()).min(bytes.len()));
        self.kept.extend_from_slice(taken);
        *bytes = rest;
        self.kept.len() >= length
    }
}

/// Lines of `name: value`.
fn trailers(block: &[u8]) -> HeaderMap {
    let field = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
        Some((HeaderName::from_bytes(name).ok()?, value))
    };
    block.split(|&byte| byte == b'\n').filter_map(field).take(MAX_TRAILER_LINES).collect()
}
