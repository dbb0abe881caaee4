//! `pathctl top` in a real terminal, of 80 columns and 24 rows.

use pathwarden_tests::*;

struct Terminal;

impl Terminal {
    fn open() -> Self {
        shell(
            "LC_ALL=C.UTF-8 tmux -S /run/tmux -f /dev/null new-session -d -x 80 -y 24 'pathctl top --interval 500ms; echo ended $?; sleep 1000'",
        );
        Self
    }

    /// Presses keys, and waits until the screen has `expected` on it.
    #[track_caller]
    fn after(&self, keys: &str, expected: &str) -> String {
        shell(&format!("tmux -S /run/tmux send-keys {keys}"));
        let started = now();
        loop {
            let screen = shell("tmux -S /run/tmux capture-pane -p");
            if screen.contains(expected) {
                return screen;
            }
            assert!(now() - started < ms(30_000), "{expected:?} is not in\n{screen}");
            std::thread::sleep(ms(200));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        shell("tmux -S /run/tmux kill-server");
    }
}

/// The cells of the first row under the heading.
fn first_row(screen: &str) -> Vec<&str> {
    screen.lines().nth(3).unwrap().split_whitespace().collect()
}

#[test]
fn top_shows_workloads_without_an_agent_and_their_names_stay_text() {
    let _lab = Lab::with_all_controllers();
    let _busy = Cgroup::make("system.slice/busy.service").with("cpu.max", "10000 100000").spin(1);
    let _hostile = Cgroup::make("\u{1b}[2J\u{1b}]0;x\u{7}").hold("sockets 1");
    let terminal = Terminal::open();
    let screen = terminal.after("", "CPUs: 0.1");
    assert_eq!(first_row(&screen)[0], "busy.service");
    assert!(screen.contains(r"/\u{1b}[2J\u{1b}]0;x\u{7}") && screen.contains("no agent answers"), "{screen}");
    terminal.after("q", "ended 0");
    pathctl("top").failed(2, "needs a terminal");
}

#[test]
fn top_finds_the_busy_one_among_4096_paths() {
    let lab = Lab::start();
    let paths: String =
        (1..4096).map(|number| format!("[path.p{number:04}]\ncpu.reserve = \"100us/1s\"\n")).collect();
    lab.configure("paths.toml", &format!("[owner.shop]\n{paths}"));
    let agent = Agent::start();
    let _load = agent.path("web", "cpu.reserve=0.05 cpu.algorithm=hard owner=shop").spin(1);

    let terminal = Terminal::open();
    let screen = terminal.after("", "\nweb ");
    let row = first_row(&screen);
    assert!(screen.contains("4096 paths") && screen.contains("Rows 1-20 of 4096, by CPU"), "{screen}");
    assert_eq!([row[0], row[1], row[2], row[4]], ["web", "shop", "active", "0.050"]);
    assert_near("its CPU", &[row[3].parse().unwrap()], &[0.05], 0.01);
    assert!(terminal.after("End", "Rows 4077-4096").contains("p4095"));
    assert_eq!(first_row(&terminal.after("/ p204 Enter", "of 10,"))[0], "p2040");
    terminal.after("Escape", "of 4096");
    assert_eq!(first_row(&terminal.after("o", "WORKLOADS"))[..2], ["shop", "1"]);
    assert_eq!(first_row(&terminal.after("s", "by RESV"))[..2], ["root", "4095"]);
    terminal.after("C-c", "ended 0");
}
