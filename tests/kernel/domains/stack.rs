//! Stock nginx, php-fpm and PostgreSQL. Starting them is slow, so one test has several scenes.

use pathwarden_tests::stack::*;
use pathwarden_tests::*;

const LIGHT: &str = "/fresh?loops=5000&rows=100";
/// About 4.6 ms of work, which is more than a fair share would give it each 10 ms.
const MIDDLING: &str = "/fresh?loops=30000&rows=1000";
const HEAVY: &str = "/fresh?loops=200000&rows=5000";

fn set(line: &str) {
    pathctl(&format!("set {line}")).succeeded();
}

/// Alice asks 100 times a second, and Bob with twice as many clients as there are workers.
fn rates() -> [f64; 2] {
    let loads = [Load { every: ms(10), ..Load::new(ALICE, MIDDLING, 1) }, Load::new(BOB, HEAVY, 2 * WORKERS)];
    let served = press(&loads, ms(1000));
    [0, 1].map(|at| served[at].len() as f64)
}

fn a_reserved_tenant_keeps_its_rate_only_by_inheritance() {
    set("alice cpu.reserve=6ms/10ms");
    set(&format!("php domain.workers={}", WORKERS - 1));
    set("nginx cpu.reserve=750us/5ms");
    set("php cpu.reserve=500us/5ms");
    let with = rates();
    DOMAINS.iter().for_each(|domain| set(&format!("{domain} domain.inherit=false")));
    let without = rates();
    DOMAINS.iter().for_each(|domain| set(&format!("{domain} domain.inherit=")));
    ["alice", "nginx", "php"].iter().for_each(|name| set(&format!("{name} cpu.reserve=")));
    println!("requests a second: {with:?} with inheritance, and {without:?} without");
    assert!(with[0] >= 97.0 && with[1] > 0.0 && without[0] < 80.0, "{with:?}, {without:?}");
}

/// If either service waited for Bob's next budget, so would Alice, for up to 95 ms.
fn an_exhausted_tenant_stalls_nobody(agent: &Agent) {
    set("bob cpu.reserve=5ms/100ms cpu.algorithm=hard");
    for (what, hog) in [
        ("php-fpm", Load::new(BOB, "/fresh?loops=500000&rows=1", 2 * WORKERS)),
        ("nginx", Load { pause: us(300), ..Load::new(BOB, "/page", 1) }),
    ] {
        let (began, had) = (now(), agent.usage("bob", "cpu_usage_seconds"));
        let served = press(&[Load { every: ms(10), ..Load::new(ALICE, LIGHT, 1) }, hog], ms(3000));
        let share = (agent.usage("bob", "cpu_usage_seconds") - had) / (now() - began).as_secs_f64();
        let p99 = percentile(&served[0], 0.99);
        println!("in {what}, bob had {share:.3} of the CPU, and alice waited {p99:?}");
        assert!(p99 < ms(10) && share < 0.06 && !served[1].is_empty(), "in {what}: {p99:?} and {share}");
    }
    set("bob cpu=");
}

fn a_runaway_request_is_killed_and_the_others_go_on(stack: &Stack, agent: &Agent) {
    set(&format!("bob {}", limit("run_time", "50ms", "kill")));
    let others = [(ALICE, LIGHT), (CAROL, "/page")]
        .map(|(port, target)| Load { every: ms(10), ..Load::new(port, target, 1) });
    for runaway in ["/fresh?loops=9000000000&rows=1", "/fresh?loops=1&rows=900000000"] {
        let (events, mut bob) = (agent.events().len(), Client::to(BOB).unwrap());
        bob.send(runaway, 0).unwrap();
        let served = press(&others, ms(500));
        assert_eq!(bob.hear().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
        let event = &agent.events()[events];
        assert!(event["path"] == "bob" && event["reclaimed"]["workers"].as_f64() >= Some(1.0), "{event}");
        assert!(served.iter().all(|times| times.len() >= 49), "{served:?}");
        assert!(shares(&stack.cgroups.each_ref(), ms(200)).iter().sum::<f64>() < 0.02, "it is still running");
        assert_eq!(Client::to(BOB).unwrap().ask(LIGHT, 0).unwrap(), 200);
    }
}

#[test]
fn tenants_are_charged_scheduled_and_killed_through_three_stock_services() {
    let (_lab, agent, stack) = (Lab::start(), Agent::start(), Stack::start());
    stack.declare(&agent);
    for (route, body_bytes) in [("fresh", 0), ("pooled", 0), ("fresh", 500_000)] {
        check_attribution(&stack, &agent, route, body_bytes, ms(500));
    }
    a_reserved_tenant_keeps_its_rate_only_by_inheritance();
    an_exhausted_tenant_stalls_nobody(&agent);
    a_runaway_request_is_killed_and_the_others_go_on(&stack, &agent);
}
