//! The C rules, behind a safe face. Times are nanoseconds.

use std::ffi::c_void;

type Pointer = *mut c_void;

unsafe extern "C" {
    safe fn queue_new() -> Pointer;
    safe fn server_new(number: usize, budget: u64, period: u64, start: u64) -> Pointer;
    fn free(pointer: Pointer);
    fn left(server: Pointer) -> i64;
    fn deadline(server: Pointer) -> u64;
    fn is_queued(server: Pointer) -> bool;
    fn zero_lag(server: Pointer) -> u64;
    fn hand_over(server: Pointer, not_before: u64) -> u64;
    fn enqueue(queue: Pointer, server: Pointer);
    fn dequeue(queue: Pointer, server: Pointer);
    fn wake(queue: Pointer, server: Pointer, now: u64);
    fn charge(queue: Pointer, server: Pointer, ran: u64);
    fn miss(queue: Pointer, server: Pointer, now: u64) -> u64;
    fn earliest(queue: Pointer, now: u64) -> usize;
    fn next_event(queue: Pointer, now: u64) -> u64;
    fn spare_wake(queue: Pointer, server: Pointer, postpones: bool, now: u64);
    fn spare_charge(queue: Pointer, server: Pointer, postpones: bool, ran: u64);
    fn spare_earliest(queue: Pointer, now: u64) -> usize;
}

/// One queue and its servers, which are numbered from zero.
pub struct Queue {
    queue: Pointer,
    servers: Vec<Pointer>,
}

/// Methods that pass a server, and those that pass the queue before it.
macro_rules! methods {
    ($($name:ident($($queue:ident)?; $($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name(&mut self, server: usize, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the queue and its servers live until it is dropped, and no other queue has them.
            unsafe { $name($(self.$queue,)? self.servers[server], $($argument),*) }
        }
    )*};
}

impl Default for Queue {
    fn default() -> Self {
        Self { queue: queue_new(), servers: Vec::new() }
    }
}

impl Queue {
    /// Adds a server whose first period starts at `start`, without queueing it.
    pub fn add(&mut self, budget: u64, period: u64, start: u64) -> usize {
        self.servers.push(server_new(self.servers.len(), budget, period, start));
        self.servers.len() - 1
    }

    methods! {
        left(;) -> i64;
        deadline(;) -> u64;
        is_queued(;) -> bool;
        zero_lag(;) -> u64;
        hand_over(; not_before: u64) -> u64;
        enqueue(queue;);
        dequeue(queue;);
        wake(queue; now: u64);
        charge(queue; ran: u64);
        miss(queue; now: u64) -> u64;
        spare_wake(queue; postpones: bool, now: u64);
        spare_charge(queue; postpones: bool, ran: u64);
    }

    pub fn earliest(&mut self, now: u64) -> Option<usize> {
        // SAFETY: the queue is live.
        Some(unsafe { earliest(self.queue, now) }).filter(|&number| number != usize::MAX)
    }

    pub fn spare_earliest(&mut self, now: u64) -> Option<usize> {
        // SAFETY: the queue is live.
        Some(unsafe { spare_earliest(self.queue, now) }).filter(|&number| number != usize::MAX)
    }

    /// When the choice of [`Queue::earliest`] must be made again.
    pub fn next_event(&mut self, now: u64) -> u64 {
        // SAFETY: the queue is live.
        unsafe { next_event(self.queue, now) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: each came from calloc, and is not used again.
        self.servers.iter().chain([&self.queue]).for_each(|&pointer| unsafe { free(pointer) });
    }
}
