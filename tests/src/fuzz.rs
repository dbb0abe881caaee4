//! Seeded damage to good input.

use fastrand::Rng;

/// What parsers trip on.
#[rustfmt::skip]
const SPLINTERS: &[&str] = &[
    "0", "1", "9", "-1", ".", ",", "/", ":", "=", "%", "*", "?", "@", "..", " ", "\t", "\n", "\r\n", "\"", "'", "\\", "#",
    "[", "]", "{", "}", "[[", "\\u0000", "\\u001b[2J", "\u{1b}[2J", "\u{feff}", "\u{a0}", "é", "İ", "K", "µ", "🦀",
    "4294967296", "9223372036854775807", "18446744073709551616", "79228162514264337593543950335",
    "0.0000000000000000000000000001", "1e308", "nan", "inf", "0x10", "1_0", "null", "true", "1979-05-27",
    "ns", "us", "ms", "s", "d", "m", "T", "Gi", "bit", "/s", "/min", "::", "/0", "/128", "tcp/",
];

/// `text` after a few insertions, cuts and repeats.
pub fn damage(random: &mut Rng, text: &str) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=letters.len());
        let span = start..(start + random.usize(..12)).min(letters.len());
        let splinter: Vec<_> = random.choice(SPLINTERS).unwrap().chars().collect();
        let digits =
            start..start + letters[start..].iter().take_while(|letter| letter.is_ascii_digit()).count();
        let (span, new) = match random.u8(..10) {
            0..3 => (start..start, splinter),
            3..5 => (digits, splinter),
            5..7 => (span, splinter),
            7 => (span, Vec::new()),
            8 => (span.clone(), letters[span].repeat(2)),
            _ => (span.clone(), letters[span].repeat(random.usize(..100))),
        };
        letters.splice(span, new);
    }
    letters.into_iter().collect()
}

/// Between them, every key of a path but those that run commands or choose a workload.
pub const PATHS: [&str; 6] = [
    "cpu.reserve=2ms/10ms cpu.algorithm=iris cpu.parallel=1 owner=root protect=false",
    "cpu.reserve=15% cpu.period=100ms destroy.signal=INT destroy.grace=10ms destroy.deadline=1s",
    "limit.memory.max=512M limit.threads.max=100 limit.threads.then=kill limit.threads.grace=1s limit.threads.dry_run=no",
    "limit.cpu_time.max=1h limit.cpu_time.action=throttle limit.cpu_time.rate=20% limit.wall_time.max=2d limit.wall_time.action=log",
    "net.syn.untrusted.half_open=64 net.syn.untrusted.overflow=drop net.syn.untrusted.rate=1000/s net.syn.untrusted.burst=20 net.listen=tcp/80,udp/[2001:db8::1]:53",
    "net.input.trusted.packets=60/min net.input.trusted.bytes=8Mbit/s net.input.trusted.count_only=true net.egress.max=1.5MB/s net.penalty=10min",
];

/// The keys and values in one of [`PATHS`] or the like.
pub fn pairs_in(line: &str) -> Vec<(String, String)> {
    let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The same, with one of them damaged.
pub fn damaged_pairs(random: &mut Rng, line: &str) -> Vec<(String, String)> {
    let mut pairs = pairs_in(line);
    let at = random.usize(..pairs.len());
    let victim = if random.u8(..10) == 0 { &mut pairs[at].0 } else { &mut pairs[at].1 };
    *victim = damage(random, victim);
    pairs
}
