use pathwarden_tests::fuzz::{PATHS, damage, damaged_pairs, pairs_in};
use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::{Map, Value, json};

fn definitions() -> Vec<Value> {
    let paths = call("List", json!({})).unwrap()["paths"].take();
    paths
        .as_array()
        .unwrap()
        .iter()
        .map(|path| json!([path["name"], path["settings"], path["state"]]))
        .collect()
}

#[test]
fn damaged_requests_each_get_one_answer_and_leave_a_store_that_loads() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    agent.path("anchor", "cpu.reserve=50us/1s net.syn.penalised.rate=0");
    let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
    let count = soaking(1200, 20_000);
    for _ in 0..count {
        let (name, line) = (format!("p{}", random.u8(..3)), random.choice(PATHS).unwrap());
        // Some are left whole, so that the damaged ones meet paths in many states.
        let pairs = if random.u8(..4) == 0 { pairs_in(line) } else { damaged_pairs(&mut random, line) };
        let settings = Map::from_iter(pairs.into_iter().map(|(key, value)| (key, value.into())));
        let (method, parameters) = match random.u8(..12) {
            0..3 => ("Create", json!({ "name": name, "settings": settings })),
            3..6 => ("Set", json!({ "name": name, "settings": settings })),
            6 => (
                "Run",
                json!({ "program": damage(&mut random, "/bin/a.sh"), "settings": settings, "dry_run": true }),
            ),
            7 => ("Release", json!({ "name": name })),
            8 => (
                random.choice(["Show", "Kill", "Owners", "CreateOwner", "ReleaseOwner"]).unwrap(),
                json!({ "name": damage(&mut random, &name) }),
            ),
            9 => ("Penalise", json!({ "address": "2001:db8::1", "duration": damage(&mut random, "10min") })),
            10 => ("Events", json!({ "after": random.u64(..) })),
            _ => ("Record", json!({ "seconds": random.choice([-1.0, 0.0, 1e-300, 61.0, 1e300]) })),
        };
        let whole =
            json!({ "method": format!("io.pathwarden.{method}"), "parameters": parameters }).to_string();
        // A real job would take this process into its path.
        let request =
            if method != "Run" && random.u8(..4) == 0 { damage(&mut random, &whole) } else { whole };
        let reply: Value = serde_json::from_slice(&exchange(request.as_bytes())).unwrap();
        let message = reply["parameters"]["message"].as_str().unwrap_or_default();
        assert!(!message.contains(char::is_control) && !message.contains("stopping"), "{request}: {reply}");
        taken += usize::from(reply["error"].is_null());
    }
    assert!((count / 10..count / 2).contains(&taken), "{taken} were carried out");
    assert!(!agent.log().contains(['\u{1b}', '\0']) && !agent.log().contains("panicked"));

    let before = definitions();
    agent.end(Signal::KILL);
    let agent = Agent::start();
    assert_eq!((definitions(), agent.status()["scheduler"]["ejections"].take()), (before, json!(0)));
}
