//! Random operations on a live agent. After each, a model, the agent, its store and the kernel must agree.
//! `SEED` picks another series.

use fastrand::Rng;
use pathwarden_bpf::Scheduler;
use pathwarden_policies::{Keys, PathSettings, Settings};
use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

const CGROUPS: [&str; 5] = ["/a", "/a/inner", "/b", "/c", "/d"];
/// The places for processes: a cgroup that has children can hold none.
const LEAVES: [&str; 5] = ["/a/leaf", "/a/inner", "/b", "/c", "/d"];
const WITNESS: &str =
    "[path.witness]\ncgroup = '/witness'\ncpu.reserve = '20ms/100ms'\ncpu.algorithm = 'hard'\n";

/// What has been said of each path: in the file, and by command.
#[derive(Default, Clone)]
struct Model {
    filed: BTreeMap<String, Keys>,
    commanded: BTreeMap<String, Keys>,
}

impl Model {
    fn paths(&self) -> BTreeMap<String, Keys> {
        let mut paths = self.filed.clone();
        for (name, keys) in
            self.commanded.iter().filter(|(name, _)| name.starts_with('p') || self.filed.contains_key(*name))
        {
            paths.insert(name.clone(), self.filed.get(name).cloned().unwrap_or_default().changed(keys));
        }
        paths
    }

    fn file(&self) -> String {
        let table = |(name, keys): (&String, &Keys)| {
            format!(
                "[path.{name}]\n{}",
                String::from_iter(keys.iter().map(|(key, value)| format!("{key} = '{value}'\n")))
            )
        };
        WITNESS.to_owned() + &String::from_iter(self.filed.iter().map(table))
    }
}

fn draw_settings(random: &mut Rng) -> Keys {
    let reserve =
        random.choice(["1ms/10ms", "25ms/100ms", "20ms/50ms", "60ms/100ms", "110ms/100ms"]).unwrap();
    let keys = Keys::default()
        .with("cpu.reserve", reserve)
        .with("cpu.algorithm", random.choice(["floor", "hard", "iris", "cbs"]).unwrap());
    match random.u8(..4) {
        0 => keys.with("limit.threads.max", random.u32(50..100)),
        1 => keys.with("cgroup", random.choice(CGROUPS).unwrap()),
        _ => keys,
    }
}

fn stored() -> BTreeMap<String, Keys> {
    let read = |entry: std::fs::DirEntry| {
        let record: Value = serde_json::from_slice(&std::fs::read(entry.path()).unwrap()).unwrap();
        let name = entry.path().file_stem().unwrap().to_str().unwrap().to_owned();
        (name, serde_json::from_value(record["content"]["settings"].clone()).unwrap())
    };
    std::fs::read_dir("/var/lib/pathwarden/paths").unwrap().flatten().map(read).collect()
}

macro_rules! agree {
    ($what:expr, $found:expr, $wanted:expr) => {
        match (&$found, &$wanted) {
            (found, wanted) if found == wanted => {}
            (found, wanted) => return Err(format!("{}: found {found:?}, and not {wanted:?}", $what)),
        }
    };
}

/// The agent follows cgroups and CPUs a moment after they change, so this may fail and then pass.
fn compare(model: &Model, online: u32) -> Result<(), String> {
    let listed = call("List", json!({})).unwrap()["paths"].take();
    let views: BTreeMap<_, _> =
        listed.as_array().unwrap().iter().map(|view| (view["name"].as_str().unwrap(), view)).collect();
    let keys_of = |view: &Value| serde_json::from_value::<Keys>(view["settings"].clone()).unwrap();
    let shown: BTreeMap<_, _> = views
        .iter()
        .filter(|pair| *pair.0 != "witness")
        .map(|(name, view)| (name.to_string(), keys_of(view)))
        .collect();
    agree!("the agent's paths", shown, model.paths());
    agree!("the store", stored(), model.commanded);
    agree!("the witness", views["witness"]["state"], "active");

    let kernel = Scheduler::inspect("/sys/fs/bpf/pathwarden".as_ref()).map_err(|error| error.to_string())?;
    let (mut bound, mut loads) = (Vec::new(), [0.0; 2]);
    for (name, view) in views {
        let (settings, cgroup) =
            (PathSettings::from_keys(&keys_of(view)).unwrap(), Cgroup::at(view["cgroup"].as_str().unwrap()));
        let Ok(id) = std::fs::metadata(cgroup.folder()).map(|found| found.ino()) else {
            agree!(name, view["state"] == "active", false);
            continue;
        };
        bound.push(id);
        let installed = kernel.installed(id).unwrap();
        agree!(
            name,
            installed.as_ref().map(|path| path.reservation),
            settings.reservation.filter(|_| view["state"] == "active")
        );
        agree!(name, ["active", "unadmitted", "unreserved"].contains(&view["state"].as_str().unwrap()), true);
        let most = keys_of(view).get("limit.threads.max").cloned().unwrap_or("max".into());
        agree!(name, cgroup.read("pids.max").trim(), most);
        let Some(installed) = installed else { continue };
        let servers =
            || installed.servers.iter().filter(|server| server.end.is_none()).map(|server| server.server);
        agree!(
            name,
            servers().map(|server| server.budget).sum::<std::time::Duration>(),
            installed.reservation.budget
        );
        agree!(name, servers().all(|server| server.cpu < online), true);
        servers().for_each(|server| loads[server.cpu as usize] += server.bandwidth().cpus());
    }
    agree!(format!("overbooking at {loads:?}"), loads.iter().any(|&load| load > 0.900_001), false);
    let mut known = kernel.cgroups();
    [&mut known, &mut bound].into_iter().for_each(|ids| ids.sort());
    agree!("the kernel's paths", known, bound);
    Ok(())
}

struct Host {
    model: Model,
    loads: Vec<Process>,
    online: u32,
    agent: Option<Agent>,
    lab: Lab,
}

impl Host {
    /// Returns what it did. A change that is refused leaves the model as it was.
    fn step(&mut self, random: &mut Rng) -> String {
        let (name, keys) =
            (random.choice(["p0", "p1", "p2", "f0", "f1"]).unwrap().to_owned(), draw_settings(random));
        let (leaf, mut after) = (random.choice(LEAVES).unwrap(), self.model.clone());
        let placed = keys.clone().with("cgroup", random.choice(CGROUPS).unwrap());
        let (method, parameters) = match random.u8(..20) {
            0..4 if name.starts_with('p') => {
                after.commanded.insert(name.clone(), placed.clone());
                ("Create", json!({ "name": name, "settings": placed }))
            }
            0..4 => {
                after.filed.remove(&name);
                after.filed.extend((random.u8(..4) > 0).then_some((name, placed)));
                self.lab.configure("paths.toml", &after.file());
                ("Reload", json!({}))
            }
            4..8 => {
                let old = after.commanded.entry(name.clone()).or_default();
                *old = old.changed(&keys);
                ("Set", json!({ "name": name, "settings": keys }))
            }
            8..10 => {
                after.commanded.remove(&name);
                ("Release", json!({ "name": name }))
            }
            10..12 => ("Kill", json!({ "name": name, "recursive": true })),
            kind => return self.disturb(kind, leaf, random),
        };
        let outcome = call(method, parameters.clone());
        match &outcome {
            Ok(_) if method == "Kill" => assert!(
                !Cgroup::at(&after.paths()[parameters["name"].as_str().unwrap()]["cgroup"]).is_populated()
            ),
            Ok(_) => self.model = after,
            Err(_) => self.lab.configure("paths.toml", &self.model.file()),
        }
        format!("{method} {parameters} {}", outcome.err().unwrap_or_default())
    }

    fn disturb(&mut self, kind: u8, leaf: &str, random: &mut Rng) -> String {
        self.loads.retain_mut(Process::is_running);
        match kind {
            12..14 if self.loads.len() < 4 => {
                self.loads.push(Cgroup::make(leaf).run(random.choice(["spin 2", "nap 2"]).unwrap()))
            }
            12..16 => random.choice(&self.loads).into_iter().for_each(|load| Cgroup::make(leaf).adopt(load)),
            16 => Cgroup::make(leaf).remove(),
            17 => {
                self.agent.take().unwrap().end(Signal::KILL);
                // The host goes on changing while nobody watches.
                Cgroup::make(leaf).remove();
                Cgroup::make(leaf);
                self.agent = Some(Agent::start());
            }
            18 => {
                self.online = 3 - self.online;
                self.lab.set_online(1, self.online == 2);
            }
            _ => drop(Cgroup::make(leaf)),
        }
        format!("disturbance {kind} at {leaf}")
    }
}

#[test]
fn random_operations_keep_the_kernel_as_stored_and_a_bystander_supplied() {
    let lab = Lab::with_all_controllers();
    let (witness, unreserved) = (Cgroup::make("witness"), Cgroup::make("unreserved"));
    LEAVES.iter().for_each(|leaf| drop(Cgroup::make(leaf)));
    lab.configure("paths.toml", WITNESS);
    let mut host =
        Host { model: Model::default(), loads: Vec::new(), online: 2, agent: Some(Agent::start()), lab };
    let _spinners = [witness.spin(1), unreserved.spin(2)];
    let mut random =
        Rng::with_seed(std::env::var("SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(1));

    let (began, had) = (now(), [&witness, &unreserved].map(Cgroup::usage));
    for _ in 0..soaking(120, 3000) {
        println!("{}", host.step(&mut random));
        let changed = now();
        while let Err(difference) = compare(&host.model, host.online) {
            assert!(now() - changed < ms(10_000), "{difference}");
            std::thread::sleep(ms(50));
        }
    }
    let share =
        |cgroup: &Cgroup, had: std::time::Duration| (cgroup.usage() - had).div_duration_f64(now() - began);
    assert_near("the witness's share", &[share(&witness, had[0])], &[0.2], 0.02);
    assert!(share(&unreserved, had[1]) > 0.05, "unreserved work was starved");
    assert_eq!(host.agent.as_ref().unwrap().status()["scheduler"]["ejections"], 0);
}
