//! Seeded numbers, ids and prose.

use std::f64::consts::TAU;

use sha2::{Digest, Sha256};

const COMMON: [&str; 32] = [
    "the", "to", "a", "and", "in", "is", "that", "for", "this", "with", "file", "test", "not", "run", "error", "we",
    "build", "change", "should", "line", "config", "request", "check", "return", "branch", "cache", "query", "table",
    "index", "retry", "server", "commit",
];
const ONSETS: [&str; 18] =
    ["b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "v", "w", "st", "tr", "ch"];
const RHYMES: [&str; 9] = ["a", "e", "i", "o", "u", "er", "an", "in", "or"];
const VOCABULARY: f64 = 30_000.0;

pub(crate) fn sha256(text: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(text))
}

/// The UUID of the given version that `name` always gets.
pub(crate) fn uuid(name: &str, version: u8) -> String {
    let hex = sha256(name);
    format!("{}-{}-{version}{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// SplitMix64. A library's generator may change its sequence between releases, and snapshots depend on this one.
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn seeded(name: &str) -> Self {
        Self(Sha256::digest(name).iter().fold(0, |seed, &byte| seed << 8 | u64::from(byte)))
    }

    /// Uniform in `[0, 1)`.
    pub(crate) fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Log-normal around `median`.
    pub(crate) fn heavy_tailed(&mut self, median: usize, sigma: f64) -> usize {
        let normal = (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (TAU * self.unit()).cos();
        (median as f64 * (sigma * normal).exp()) as usize
    }

    /// About `bytes` of words whose frequencies follow Zipf's law, so that it indexes and compresses like real text.
    pub(crate) fn prose(&mut self, bytes: usize) -> String {
        let mut text = String::with_capacity(bytes + 16);
        while text.len() <= bytes {
            let mut rank = VOCABULARY.powf(self.unit()) as usize - 1;
            match COMMON.get(rank) {
                Some(word) => text.push_str(word),
                None => {
                    while rank > 0 {
                        text.push_str(ONSETS[rank % ONSETS.len()]);
                        text.push_str(RHYMES[rank / ONSETS.len() % RHYMES.len()]);
                        rank /= ONSETS.len() * RHYMES.len();
                    }
                    text.push_str(RHYMES[text.len() % RHYMES.len()]);
                }
            }
            text.push(' ');
        }
        text.pop();
        text
    }
}
