//! The checks on what is shipped that need no guest.

use pathwarden_tests::shell;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn lintian_finds_nothing_to_warn_of() {
    let folder = tempfile::tempdir().unwrap();
    shell(&format!(
        "lintian --fail-on error,warning $({TOP}/packaging/make-deb {})",
        folder.path().display()
    ));
}

#[test]
fn the_alerts_fire_when_they_should_and_only_then() {
    shell(&format!(
        "cd {TOP}; $(tests/guest/fetch program promtool)/run usr/bin/promtool test rules packaging/monitoring/alerts-test.yml"
    ));
}
