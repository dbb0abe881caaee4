//! What nginx's trusted clients lose to a SYN flood, and to the gate when there is none.

use crate::{at_least, at_most, micros, publish, row, timed};
use pathwarden_tests::frames::Frame;
use pathwarden_tests::wire::{NETWORK, Wire, forged};
use pathwarden_tests::*;

const RULES: &str = "net.syn.untrusted.half_open=64 net.syn.untrusted.rate=1000/s";
const LIMIT: &str = "nft -f - <<<'table netdev t { chain c { type filter hook ingress device near priority 0
    ip saddr 203.0.113.2 accept; tcp flags syn / syn,ack,rst limit rate over 1000/second drop; }; }'";
const SYNPROXY: &str = "nft -f - <<<'table inet t {
    chain a { type filter hook prerouting priority raw; ip saddr 203.0.113.2 accept; tcp flags syn notrack; }
    chain b { type filter hook input priority 0; ip saddr 203.0.113.2 accept
        tcp dport 8080 ct state invalid,untracked synproxy mss 1460 wscale 7 timestamp sack-perm; }; }'";

struct Site {
    server: Cgroup,
    nginx: Option<Process>,
    _agent: Agent,
    wire: Wire,
    _lab: Lab,
}

impl Site {
    fn start() -> Self {
        let (lab, wire) = (Lab::start(), Wire::lay());
        lab.configure("network.toml", &NETWORK.replace("192.0.2.0/24", "203.0.113.2"));
        // Connections in TIME_WAIT would make each run slower than the last.
        shell("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets; ip -n world link add decoy up type dummy");
        let mut site =
            Self { server: Cgroup::make("web"), nginx: None, _agent: Agent::start(), wire, _lab: lab };
        site.restart();
        shell("head -c 1M /dev/zero >/run/www/bulk");
        site.connections();
        site
    }

    fn restart(&mut self) {
        self.server.kill();
        wait_until("its requests have gone", ms(70_000), || wire::half_open("").is_empty());
        self.nginx = Some(nginx::start(&self.server));
    }

    fn requests(&self, options: &str) -> f64 {
        nginx::request_rate(&shell(&format!("ip netns exec world wrk -t1 -d1 {options}")))
    }

    fn connections(&self) -> f64 {
        self.requests("-c8 -H 'Connection: close' http://203.0.113.1:8080/page")
    }

    fn with_rules<T>(&mut self, rules: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        pathctl(&format!("create web cgroup=/web {rules}")).succeeded();
        let outcome = work(self);
        shell("pathctl release web; pathctl off; pathctl on; sleep 1");
        outcome
    }

    /// Against the same sender at the same rate, aimed at an interface that leads nowhere.
    fn losses(&mut self) -> [f64; 2] {
        self.restart();
        // A flood leaves cookies on for a minute, so both baselines come first.
        let [spared, attacked] = [(c"decoy", ms(100)), (c"far", ms(1500))].map(|(interface, settling)| {
            self.wire.aim(interface);
            let measure = || (std::thread::sleep(settling), self.connections()).1;
            [1000, 10_000].map(|rate| self.wire.under_attack(nginx::PORT, rate, measure))
        });
        [0, 1].map(|at| 1.0 - attacked[at] / spared[at])
    }
}

pub fn under_attack() {
    let mut site = Site::start();
    site.wire.listen_with("pass");
    let stock = site.losses();
    let drop = site.with_rules(&format!("{RULES} net.syn.untrusted.overflow=drop"), Site::losses);
    let answered = site.with_rules(&format!("{RULES} net.syn.untrusted.overflow=xdp-cookie"), Site::losses);
    let cookie = site.with_rules(RULES, Site::losses);
    let [limit, synproxy] =
        [LIMIT, SYNPROXY].map(|rules| (shell(rules), site.losses(), shell("nft flush ruleset")).1);

    let all = [
        ("stock cookies", stock),
        ("nftables limit", limit),
        ("nftables synproxy", synproxy),
        ("Pathwarden, drop", drop),
        ("Pathwarden, cookie", cookie),
        ("Pathwarden, xdp-cookie", answered),
    ];
    let cells =
        |(name, losses): (&str, [f64; 2])| row(name, losses.map(|loss| format!("{:.1} %", loss * 100.0)));
    publish(Some(2), &["defence", "1,000 SYN/s", "10,000 SYN/s"], all.map(cells).into());
    at_most("loss at 1,000 SYN/s with drop", drop[0], 0.01);
    at_most("loss at 1,000 SYN/s with cookies", cookie[0], 0.02);
    at_most("loss at 10,000 SYN/s with drop, against stock cookies", drop[1] / stock[1], 0.5);
    at_most("loss at 10,000 SYN/s with cookies, against stock cookies", cookie[1] / stock[1], 0.5);
    at_most("loss at 1,000 SYN/s with xdp-cookie", answered[0], 0.02);
    at_most("loss at 10,000 SYN/s with xdp-cookie, against stock cookies", answered[1] / stock[1], 0.5);
}

/// On veth the receiver's work is done in the sender's system call, so timing that takes in both.
pub fn cost_of_a_syn() {
    let mut site = Site::start();
    let mut random = fastrand::Rng::with_seed(1);
    let options = vec![2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7];
    let mut measure = |site: &mut Site| {
        let mut burst = || {
            let syn = |_| {
                Frame { tcp_options: options.clone(), ..Frame::syn(forged(&mut random), nginx::PORT) }
                    .all()
                    .remove(0)
            };
            let frames: Vec<_> = (0..3000).map(syn).collect();
            timed(|| frames.iter().for_each(|frame| site.wire.send_bytes(frame))) / 3000
        };
        // The first fills the class, or the listener's queue.
        (burst(), std::thread::sleep(ms(50)), burst()).2
    };
    let rules = |overflow| format!("net.syn.untrusted.half_open=64 net.syn.untrusted.overflow={overflow}");
    shell(
        "for to in 203.0.113.2 2001:db8::2; do ip neighbour replace $to lladdr 02:00:00:00:00:02 dev near; done",
    );
    site.wire.listen_with("sink");
    site.wire.aim(c"decoy");
    let sender = measure(&mut site);
    site.wire.aim(c"far");
    let [drop, answered, cookie] =
        ["drop", "xdp-cookie", "cookie"].map(|overflow| site.with_rules(&rules(overflow), &mut measure));
    let stock = measure(&mut site);
    site.wire.occupy_xdp();
    let behind_xdp = measure(&mut site);

    let all = [
        ("stock cookie", stock),
        ("the same, behind an empty XDP program", behind_xdp),
        ("Pathwarden, cookie", cookie),
        ("Pathwarden, xdp-cookie", answered),
        ("Pathwarden, drop", drop),
    ];
    publish(
        Some(1),
        &["answer", "CPU time"],
        all.map(|(name, time)| row(name, [micros(time - sender)])).into(),
    );
    let against = |theirs: std::time::Duration| (answered - sender).div_duration_f64(theirs - sender);
    at_most("xdp-cookie against a stock cookie", against(stock), 0.5);
    at_most("the same, with both behind XDP", against(behind_xdp), 0.5);
}

pub fn without_attack() {
    let mut site = Site::start();
    let rates = |site: &mut Site| [site.connections(), site.requests("-c2 http://203.0.113.1:8080/bulk")];
    let bare = rates(&mut site);
    let ours = site.with_rules(&format!("{RULES} net.syn.trusted.half_open=1024"), rates);
    site.wire.occupy_xdp();
    let (empty, accounted) = (rates(&mut site), site.with_rules("", rates));

    let all = [
        ("nothing attached", bare),
        ("an empty XDP program", empty),
        ("that, and a path with no net settings", accounted),
        ("Pathwarden's gate", ours),
    ];
    let row = |(name, rates): (&str, [f64; 2])| {
        vec![name.to_owned(), format!("{:.0}", rates[0]), format!("{:.1}", rates[1])]
    };
    publish(Some(1), &["link", "connections a second", "MiB a second"], all.map(row).into());
    at_least("connections against an empty program", ours[0] / empty[0], 0.97);
    at_least("bulk against an empty program", ours[1] / empty[1], 0.97);
}
