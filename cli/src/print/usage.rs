use super::{Facts, total};
use pathwarden_api::Measure::{self, *};
use pathwarden_api::Usage;

/// A row's label, and the word before each of its figures.
#[rustfmt::skip]
const ROWS: [(&str, &[(&str, Measure)]); 10] = [
    ("CPU used", &[("", CpuUsageSeconds), ("guaranteed", CpuGuaranteedSeconds), ("spare", CpuSpareSeconds),
        ("reclaimed", CpuReclaimedSeconds), ("overrun", CpuOverrunSeconds)]),
    ("CPU lost", &[("waiting", CpuWaitingSeconds), ("throttled", CpuThrottledSeconds), ("to interrupts", CpuInterruptedSeconds)]),
    ("cleanup", &[("", CpuCleanupSeconds)]),
    ("memory", &[("user", MemoryUserBytes), ("kernel", MemoryKernelBytes), ("socket buffers", SocketBufferBytes),
        ("unreclaimable", MemoryUnreclaimableBytes)]),
    ("holds", &[("threads", Threads), ("descriptors", Descriptors), ("sockets", Sockets), ("timers", Timers)]),
    ("System V", &[("semaphores", Semaphores), ("shared memory", SharedMemoryBytes)]),
    ("block I/O", &[("read", IoReadBytes), ("written", IoWrittenBytes)]),
    ("received", &[("", NetReceivedBytes), ("packets", NetReceivedPackets), ("CPU", CpuReceivingSeconds)]),
    ("sent", &[("", NetSentBytes), ("packets", NetSentPackets)]),
    ("denied", &[("memory", MemoryDenials), ("threads", ThreadDenials)]),
];

pub fn bytes(amount: f64) -> String {
    humansize::format_size(amount as u64, humansize::BINARY.decimal_places(1))
}

pub(super) fn figure(usage: &Usage, measure: Measure) -> Option<String> {
    let amount = *usage.get(&measure)?;
    Some(match <&str>::from(measure).rsplit('_').next() {
        Some("seconds") => total(amount),
        Some("bytes") => bytes(amount),
        _ => amount.to_string(),
    })
}

impl Facts {
    pub(super) fn add_usage(&mut self, usage: &Usage) {
        for (label, parts) in ROWS {
            let known = parts.iter().filter_map(|&(word, measure)| {
                Some(format!("{word} {}", figure(usage, measure)?).trim().to_owned())
            });
            self.add_each(label, known.reduce(|list, part| format!("{list}, {part}")));
        }
    }
}
