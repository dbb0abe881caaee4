use crate::{ms, scheduler, wait_until};
use libbpf_rs::{Link, MapCore, ObjectBuilder};

/// An empty sched_ext scheduler, attached until this is dropped: the least that any can cost.
pub struct Fifo(Option<Link>);

impl Fifo {
    pub fn attach() -> Self {
        Self::named("fifo")
    }

    /// One that lets a task that wakes run at once.
    pub fn preempting() -> Self {
        Self::named("preempting")
    }

    fn named(name: &str) -> Self {
        let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/fifo.bpf.o")).to_vec();
        let mut object = ObjectBuilder::default().open_memory(&bytes).unwrap().load().unwrap();
        Self(object.maps_mut().find(|map| map.name() == name).map(|mut map| map.attach_struct_ops().unwrap()))
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        self.0 = None;
        wait_until("the empty scheduler has gone", ms(30_000), || scheduler().is_none());
    }
}
