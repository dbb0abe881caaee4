use super::{Facts, budget, explained, rough_time, total, wake_bound};
use crate::schedule::{Explanation, Holder, Suggestion};
use pathwarden_api::{PathView, Wakes};

fn watched(seconds: f64, is_cut_short: bool) -> String {
    rough_time(seconds) + if is_cut_short { ", cut short because the host switches so often" } else { "" }
}

fn holder(Holder { name, program, share }: &Holder) -> String {
    let program = program.as_ref().map(|program| format!(" ({program})"));
    format!("{:3.0}%  {name}{}", share * 100.0, program.unwrap_or_default())
}

impl Facts {
    pub(super) fn add_wakes(&mut self, path: &PathView) {
        let Some((wakes, p99)) =
            path.wakes.as_ref().and_then(|wakes| Some((wakes, Wakes::p99(&wakes.counts)?)))
        else {
            return;
        };
        let count = wakes.counts.iter().sum::<u64>();
        let mean = rough_time(wakes.total_seconds / count as f64);
        self.add("wake-ups", format!("{count}, waiting {mean} on average, p99 {}", wake_bound(p99)));
        if let Some(worst) = &path.worst_wake {
            let (wait, ago) = (rough_time(worst.seconds), rough_time(worst.seconds_ago.ceil()));
            self.add("", format!("the worst lately was {wait}, {ago} ago, behind {:?}", worst.behind));
        }
    }
}

pub fn why(Explanation { name, path, watch, verdict }: &Explanation) -> String {
    let mut facts = Facts::default();
    facts.add("workload", name);
    if let Some(path) = path {
        let reserved =
            path.reservation.as_ref().map(|r| format!("{} {} = {} CPU, ", budget(r), r.algorithm, r.cpus));
        facts.add("reserved", reserved.unwrap_or_default() + &explained(path.state, path.reason.as_ref()));
        facts.add_wakes(path);
        let lost = path.shortfall_seconds.iter().filter(|(_, lost)| **lost > 0.0);
        facts.add_each("shortfall", lost.map(|(cause, &lost)| format!("{} in all, to {cause}", total(lost))));
    }
    if let Some(watch) = watch {
        facts.add("watched", watched(watch.seconds, watch.is_cut_short));
        facts.add("wanted", format!("{:.3} CPU, running or ready to", watch.wanted_cpus));
        facts.add("got", format!("{:.3} CPU", watch.got_cpus));
        if let Some(worst) = &watch.worst_wait {
            let (thread, id) = (&worst.thread, worst.thread_id);
            facts.add(
                "worst wait",
                format!("{} for CPU {}, by {thread:?} ({id})", rough_time(worst.seconds), worst.cpu),
            );
            facts.add_each("", worst.in_the_way.iter().take(3).map(holder));
        }
        facts.add_each("in the way", watch.in_the_way.iter().take(5).map(holder));
    }
    format!("{}\n\n{}", facts.into_text(), super::plain(verdict))
}

pub fn suggestion(found: &Suggestion) -> String {
    let mut facts = Facts::default();
    facts.add("watched", watched(found.seconds, found.is_cut_short));
    facts.add("used", format!("{:.3} CPU", found.used_cpus));
    facts.add("pattern", &found.pattern);
    facts.add("reserve", format!("{} = {:.3} CPU", found.reserve, found.cpus));
    let starved = "it mostly waited for a CPU, and may want more once it does not: watch it again then";
    facts.add_each("but", found.refusal.as_deref().into_iter().chain(found.was_starved.then_some(starved)));
    format!("{}\n\n{}", facts.into_text(), super::plain(&found.command))
}
