use super::{BACK, Scene};
use pathwarden_client::{Buffer, Draft};
use pathwarden_tests::*;
use std::os::fd::AsFd;

#[test]
fn a_locked_buffer_cannot_be_changed_and_does_not_pass_a_termination_domain() {
    let mut scene = Scene::start();
    let (_, from_alice) = scene.client("alice");
    let (near, far) = scene.link(from_alice);
    let (outer, inner) = (scene.outsider.does(&format!("connect {BACK}")), scene.back.does("accept 3"));

    let draft = scene.front.does("allocate 4096");
    assert_eq!(scene.front.tries(&format!("look {draft}")), -libc::EBUSY);
    assert_eq!(
        scene.front.does(&format!("scribble {draft}")),
        4,
        "before it is locked, only its size is fixed"
    );
    assert_eq!(scene.front.tries(&format!("lock {draft}")), -libc::EBUSY, "a writable mapping is left");

    for is_terminal in [false, true] {
        pathctl(&format!("set back domain.terminal={is_terminal}")).succeeded();
        let draft = scene.front.does("allocate 4096");
        let locked = scene.front.does(&format!("lock {draft}"));
        scene.front.does(&format!("pass {near} {locked}"));
        let received = scene.back.does(&format!("take {far}"));
        let changes = [
            scene.front.does(&format!("scribble {draft}")),
            scene.back.does(&format!("scribble {received}")),
        ];
        assert_eq!((changes, scene.back.does(&format!("look {received}"))), ([0, 0], 42));

        scene.back.does(&format!("pass {inner} {received}; pass {far} {received}"));
        assert_eq!(scene.outsider.tries(&format!("take {outer}")) == -libc::EPERM, is_terminal);
        scene.front.does(&format!("take {near}"));
    }
}

#[test]
fn each_path_that_a_buffer_is_associated_with_is_charged_all_of_it() {
    let mut scene = Scene::start();
    let ((_, alice), (_, bob)) = (scene.client("alice"), scene.client("bob"));
    let charged = |scene: &Scene| ["alice", "bob"].map(|name| scene.agent.usage(name, "shared_memory_bytes"));
    let draft = scene.front.does("allocate 1000000");
    assert_eq!(scene.front.tries(&format!("enter {alice}; associate {draft}")), -libc::EBUSY);
    let locked = scene.front.does(&format!("lock {draft}"));
    assert_eq!(scene.front.tries(&format!("leave; associate {locked}")), -libc::ENOENT);
    scene.front.does(&format!(
        "enter {alice}; associate {locked}; associate {locked}; enter {bob}; associate {locked}"
    ));
    assert_eq!(charged(&scene), [1e6; 2]);
    scene.front.does(&format!("dissociate {locked}"));
    assert_eq!(charged(&scene), [1e6, 0.0]);
    scene.front.does(&format!("close {draft}; close {locked}"));
    assert_eq!(charged(&scene), [0.0; 2]);

    pathctl(&format!("set bob {}", limit("shared_memory", "1M", "kill"))).succeeded();
    let large = scene.front.does("allocate 2000000");
    scene.front.does(&format!("lock {large}; enter {bob}; associate {large}"));
    assert_eq!(scene.agent.await_event("bob", "kill")["rule"], "limit.shared_memory");

    let mut draft = Draft::allocate(3).unwrap();
    draft.copy_from_slice(b"abc");
    let buffer = Buffer::open(draft.lock().unwrap().as_fd().try_clone_to_owned().unwrap()).unwrap();
    assert_eq!((&*buffer, buffer.associate().unwrap_err().raw_os_error()), (&b"abc"[..], Some(libc::EPERM)));
}

#[test]
fn a_program_makes_paths_and_hands_work_off_as_far_as_its_owner_allows() {
    let (_lab, agent) = (Lab::start(), Agent::start());
    shell(
        "pathctl owner create shop users=1000; pathctl owner create bank users=1001; rm -rf /run/drop; mkdir -m 777 /run/drop",
    );
    let mut puppet = Puppet::run_by(as_user(1000, "puppet"));
    puppet.does("create cart limit.threads.max=5; destructor cart note id>/run/drop/note");
    assert_eq!(agent.show("cart")["owner"], "shop");
    for (order, error, cause) in [
        ("create theft owner=bank", libc::EPERM, "list"),
        ("create door client.listen=tcp/80", libc::EPERM, "root"),
        ("create typo cpu.reserv=1", libc::EINVAL, "cpu.reserve?"),
        ("create cart", libc::EBUSY, "exists"),
    ] {
        assert_eq!((puppet.tries(order), puppet.does(&format!("explain {cause}"))), (-error, 1), "{order}");
    }
    pathctl("kill cart").succeeded();
    assert!(shell("cat /run/drop/note").starts_with("uid=1000"));
    assert_eq!(puppet.does("handoff shop grep -q shop /proc/self/cgroup"), 0);
    assert_eq!(puppet.does("handoff bank true"), 125);
}
