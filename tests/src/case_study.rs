//! The case study of the paper that brought these algorithms to MINIX 3, on a real kernel.
//!
//! Its budgets, 3 ms in 9 and 2 ms in 3, fill the CPU. These are 95% of them, the most that is admitted.

use crate::{Agent, Lab, ms, now, pathctl};
use serde_json::Value;

/// Traces it into /run/case-study.svg, and returns the recording.
pub fn trace(lab: &Lab) -> (Agent, Value) {
    lab.configure("host.toml", "reservable = \"95%\"");
    let agent = Agent::start();
    let mut loads = [
        agent.hard("T1", "2850us/9ms").prepare("spells 0ms-17900us"),
        agent.hard("T2", "1900us/3ms").prepare("spells 0ms-4ms 5ms-17900us"),
    ];
    let start = now() + ms(510);
    loads.iter_mut().for_each(|load| load.begin(start));
    std::thread::sleep(ms(100));
    (agent, pathctl("trace --json --for 1s --output /run/case-study T1 T2").json())
}
