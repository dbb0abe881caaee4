//! The checks on what is shipped that need no guest.

use pathwarden_tests::shell;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn lintian_finds_nothing_to_warn_of() {
    let folder = tempfile::tempdir().unwrap();
    shell(&format!(
        "package=$({TOP}/packaging/make-deb {}); lintian --fail-on error,warning $package",
        folder.path().display()
    ));
}

#[test]
fn the_alerts_fire_when_they_should_and_only_then() {
    shell(&format!(
        "cd {TOP}; $(tests/guest/fetch program promtool)/run usr/bin/promtool test rules packaging/monitoring/alerts-test.yml"
    ));
}

/// `scx_utils` depends on one such crate, for build scripts, and the linker must leave it out.
#[test]
fn the_programs_hold_no_crate_whose_licence_is_at_odds_with_ours() {
    const COMPATIBLE: [&str; 7] =
        ["BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "GPL-2.0-only", "ISC", "MIT", "Zlib"];

    let crates = shell(&format!(
        "cd {TOP}; cargo tree -p pathwarden -p pathctl --locked --edges normal,no-proc-macro --prefix none --format '{{lib}} {{l}}'"
    ));
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_load")).parent().unwrap().display();
    let symbols = shell(&format!("nm --demangle {folder}/pathwarden {folder}/pathctl"));
    let is_linked = |name: &str| symbols.contains(&format!("{name}::"));
    assert!(is_linked("serde_json"), "the programs have no symbols");
    for (name, licence) in crates.lines().filter_map(|line| line.split_once(' ')) {
        let is_compatible = licence.split([' ', '/', '(', ')']).any(|choice| COMPATIBLE.contains(&choice));
        assert!(is_compatible || !is_linked(name), "{name} is under {licence}");
    }
}
