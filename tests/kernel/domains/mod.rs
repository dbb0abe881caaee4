mod binding;
mod edges;
mod killing;
mod library;
mod stack;

use pathwarden_tests::*;

const BACK: &str = "/run/back.sock";

/// Two domains, with an edge from the first to the second, and two tenants. Each domain's listener is 3.
struct Scene {
    front: Puppet,
    back: Puppet,
    outsider: Puppet,
    agent: Agent,
    lab: Lab,
}

impl Scene {
    /// Alice's clients come to 127.0.0.1, and Bob's to any other address.
    fn start() -> Self {
        let (lab, agent) = (Lab::start(), Agent::start());
        let mut front =
            Puppet::inside(&agent.path("front", "domain.kind=multiplexed domain.edge.back.unix=true"));
        let mut back = Puppet::inside(&agent.path("back", "domain.kind=dedicated"));
        pathctl("create alice client.listen=tcp/127.0.0.1:7001").succeeded();
        pathctl("create bob client.listen=tcp/7001").succeeded();
        assert_eq!([front.does("listen 0.0.0.0 7001"), back.does(&format!("listen {BACK}"))], [3, 3]);
        Self { front, back, outsider: Puppet::inside(&Cgroup::make("outside")), agent, lab }
    }

    /// A tenant's client connects. Returns its descriptor and the front's.
    fn client(&mut self, tenant: &str) -> (i32, i32) {
        let address = if tenant == "alice" { "127.0.0.1" } else { "127.0.0.2" };
        (self.outsider.does(&format!("connect {address} 7001")), self.front.does("accept 3"))
    }

    /// The front connects to the back for `client`. Returns both ends.
    fn link(&mut self, client: i32) -> (i32, i32) {
        (self.front.does(&format!("enter {client}; connect {BACK}")), self.back.does("accept 3"))
    }

    /// The milliseconds that `work` adds to Alice and to Bob.
    #[track_caller]
    fn bills(&mut self, what: &str, expected: [f64; 2], work: impl FnOnce(&mut Self)) {
        let read = |agent: &Agent| ["alice", "bob"].map(|name| agent.usage(name, "cpu_usage_seconds") * 1e3);
        let (before, (), after) = (read(&self.agent), work(self), read(&self.agent));
        assert_near(what, &[after[0] - before[0], after[1] - before[1]], &expected, 0.6);
    }
}
