//! No value or file, however damaged, makes a parser panic or puts a control character in a message.
//! `make soak` runs many more rounds, with arithmetic checked for overflow.

use fastrand::Rng;
use pathwarden_policies::admission::{Book, Request};
use pathwarden_policies::config::{Config, SourceFile};
use pathwarden_policies::owners::OwnerSettings;
use pathwarden_policies::{Bandwidth, HostSettings, Keys, PathSettings, Reservation, Settings};
use pathwarden_tests::fuzz::{PATHS, damage, damaged_pairs};
use pathwarden_tests::soaking;
use std::fmt::Display;

/// `attempt` returns whether its input was taken. Both outcomes must be common, or little is being tried.
fn rounds<T: std::fmt::Debug>(count: u64, make: impl Fn(&mut Rng) -> T, attempt: impl Fn(&T) -> bool) {
    let count = soaking(count, count * 20);
    let is_taken = |&seed: &u64| {
        let input = make(&mut Rng::with_seed(seed));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| attempt(&input)));
        outcome.unwrap_or_else(|_| panic!("seed {seed} gave {input:?}"))
    };
    let taken = (0..count).filter(is_taken).count() as u64;
    assert!((count / 100..count / 100 * 99).contains(&taken), "{taken} of {count} were taken");
}

fn harmless<T>(outcome: Result<T, impl Display>) -> Option<T> {
    outcome
        .map_err(|error| assert!(!error.to_string().contains(char::is_control), "{:?}", error.to_string()))
        .ok()
}

fn keys_like(lines: &[&str]) -> impl Fn(&mut Rng) -> Keys {
    |random| {
        let line = random.choice(lines.iter()).unwrap();
        damaged_pairs(random, line)
            .into_iter()
            .fold(Keys::default(), |keys, (key, value)| keys.with(&key, value))
    }
}

/// Whatever is taken can be typed back, and is admitted or refused.
fn put_to_use(reservation: Reservation) {
    let again = Reservation::parse(&reservation.to_string(), None).unwrap();
    assert_eq!((again.budget, again.period), (reservation.budget, reservation.period));
    let request =
        Request { reservation, cpus: (0..4).collect(), cgroup: "/a".parse().unwrap(), caps: Vec::new() };
    harmless(Book::new(Bandwidth::percent(90)).admit(&"a".parse().unwrap(), &request));
}

#[test]
fn a_paths_values() {
    let workloads = [
        "cgroup=/a/b.slice",
        "unit=web@*.service each=yes",
        "container=app=shop,tier=1",
        "pod=default/web-?",
        "user=1000",
        "vm=db destructor.x=true",
        "net.egress.reserve=1MB/s",
    ];
    rounds(60_000, keys_like(&[&PATHS[..], &workloads].concat()), |keys| {
        harmless(PathSettings::from_keys(keys)).map(|path| path.reservation.map(put_to_use)).is_some()
    });
}

#[test]
fn an_owners_and_the_hosts_values() {
    let owner = [
        "users=alice,1000 groups=staff templates=cgi class=critical quota.cpu=2.5 quota.memory=32G quota.threads=9 quota.paths=3",
    ];
    rounds(10_000, keys_like(&owner), |keys| harmless(OwnerSettings::from_keys(keys)).is_some());
    let host = [
        "reservable=90% metrics.listen=[::1]:19741 class.standard.quota.cpu=4 network.hook=tcx network.link_rate=10Gbit/s",
        "network.interfaces=eth0,eth1 network.class.trusted=192.0.2.0/25,2001:db8::/32,::ffff:198.51.100.1 network.class.partners=192.0.2.64/26,::/0",
    ];
    rounds(20_000, keys_like(&host), |keys| harmless(HostSettings::from_keys(keys)).is_some());
}

#[test]
fn configuration_files() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/examples")).unwrap();
    let mut examples: Vec<_> =
        folder.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    examples.sort();
    let make = |random: &mut Rng| {
        let lines = random.choice(&examples).unwrap().lines();
        let kept: Vec<_> = lines.filter(|line| !line.starts_with('#') && random.u8(..30) > 0).collect();
        damage(random, &kept.join("\n"))
    };
    rounds(20_000, make, |text| {
        let outcome = Config::parse(&[SourceFile { name: "a.toml".into(), text: text.clone() }]);
        assert!(outcome.as_ref().err().is_none_or(|error| error.location.line <= text.split('\n').count()));
        harmless(outcome).map(|config| harmless(config.check_quotas())).is_some()
    });
}
