//! The tenant mix: three cgroups of periodic jobs beside two of noise, on one CPU.

use crate::{Cgroup, Process, ms, now, us};
use std::time::Duration;

pub struct Tenant {
    pub name: &'static str,
    pub work: Duration,
    pub budget: Duration,
    pub period: Duration,
}

pub const TENANTS: [Tenant; 3] = [
    Tenant { name: "fast", work: us(400), budget: us(500), period: ms(2) },
    Tenant { name: "medium", work: us(1500), budget: us(1700), period: ms(5) },
    Tenant { name: "slow", work: us(4000), budget: us(4400), period: ms(20) },
];

pub const SPAN: Duration = ms(1500);

impl Tenant {
    pub fn reserve(&self) -> String {
        format!("{}us/{}us", self.budget.as_micros(), self.period.as_micros())
    }
}

/// Four spinners in one cgroup; four more, and four tasks that nap, in another.
pub fn noise() -> ([Cgroup; 2], [Process; 3]) {
    let (hogs, mixed) = (Cgroup::make("hogs"), Cgroup::make("mixed"));
    let processes = [hogs.spin(4), mixed.spin(4), mixed.run("nap 4")];
    ([hogs, mixed], processes)
}

/// The tenants' jobs, under way.
pub struct Jobs(Vec<Process>);

/// Each tenant's response times.
pub struct Responses(pub Vec<Vec<Duration>>);

impl Jobs {
    /// `options` gives further arguments of `load periodic` for a tenant.
    pub fn start(span: Duration, options: impl Fn(&Tenant) -> String) -> Self {
        let prepare = |tenant: &Tenant| {
            let (work, period) = (tenant.work.as_micros(), tenant.period.as_micros());
            let jobs = span.as_micros() / period;
            Cgroup::make(tenant.name)
                .prepare(&format!("periodic {work}us {period}us {jobs} {}", options(tenant)))
        };
        let mut processes: Vec<_> = TENANTS.iter().map(prepare).collect();
        let start = now() + ms(600);
        processes.iter_mut().for_each(|process| process.begin(start));
        Self(processes)
    }

    pub fn finish(mut self) -> Responses {
        Responses(self.0.iter_mut().map(Process::report).collect())
    }
}

impl Responses {
    pub fn jobs(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// The tenant, number and response time of each job that missed its deadline.
    pub fn late(&self) -> Vec<(&'static str, usize, Duration)> {
        let jobs = self
            .0
            .iter()
            .zip(&TENANTS)
            .flat_map(|(times, tenant)| times.iter().enumerate().map(move |job| (tenant, job)));
        jobs.filter(|(tenant, job)| *job.1 > tenant.period)
            .map(|(tenant, job)| (tenant.name, job.0, *job.1))
            .collect()
    }

    pub fn missed(&self) -> usize {
        self.late().len()
    }
}
