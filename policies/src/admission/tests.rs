use super::*;

fn request(reserve: &str, cpus: &str) -> Request {
    let reservation = Reservation::parse(reserve, None).unwrap();
    Request { reservation, cgroup: "/a/b".parse().unwrap(), cpus: cpus.parse().unwrap(), caps: Vec::new() }
}

fn name(text: &str) -> PathName {
    text.parse().unwrap()
}

fn book(paths: &[(&str, &str, &str)]) -> Book {
    let mut book = Book::new(Bandwidth::percent(90));
    for (path, reserve, cpus) in paths {
        book.admit(&name(path), &request(reserve, cpus)).unwrap();
    }
    book.commit();
    book
}

fn budgets_us(book: &Book, path: &str) -> Vec<u128> {
    book.get(&name(path)).unwrap().servers.iter().map(|server| server.budget.as_micros()).collect()
}

#[test]
fn a_refusal_gives_the_arithmetic_and_the_most_that_fits() {
    let refusal = book(&[("web", "0.5", "0")]).admit(&name("db"), &request("0.6", "0")).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "cannot reserve 0.6 CPU for \"db\": CPU 0 has 0.4 left of 0.9 (web holds 0.5); the most that fits is 4ms/10ms"
    );
}

#[test]
fn a_reservation_that_fits_one_cpu_is_never_split() {
    let mut book = book(&[("a", "0.6", "0-1"), ("b", "0.6", "0-1")]);
    assert!(book.admit(&name("c"), &request("0.6", "0-1")).is_err());
}

#[test]
fn servers_are_repacked_to_make_room() {
    let mut book = book(&[("a", "0.4", "0-1"), ("b", "0.4", "0-1")]);
    let moves = book.admit(&name("c"), &request("0.8", "0-1")).unwrap();
    assert_eq!(moves, [Move { path: name("a"), from: 0, to: 1 }]);
}

#[test]
fn a_server_is_not_repacked_out_of_its_cpuset() {
    let mut book = book(&[("a", "0.4", "0"), ("b", "0.4", "1")]);
    assert!(book.admit(&name("c"), &request("0.8", "0-1")).is_err());
}

#[test]
fn the_first_server_is_as_large_as_fits() {
    assert_eq!(budgets_us(&book(&[("a", "1", "0-3")]), "a"), [9000, 1000]);
    assert_eq!(budgets_us(&book(&[("a", "9.01ms/10ms", "0-3")]), "a"), [8960, 50]);
}

#[test]
fn parallel_servers_are_equal() {
    let (mut book, mut wide) = (book(&[]), request("0.6", "0-3"));
    wide.reservation.parallel = Some(3);
    book.admit(&name("a"), &wide).unwrap();
    assert_eq!(budgets_us(&book, "a"), [2000; 3]);
}

#[test]
fn reservations_share_an_ancestors_cap_and_are_cut_when_it_is_lowered() {
    let cap = |percent| vec![Cap { cgroup: "/a".parse().unwrap(), bandwidth: Bandwidth::percent(percent) }];
    let mut book = book(&[("web", "0.4", "0-1")]);
    let refusal = book.admit(&name("db"), &Request { caps: cap(50), ..request("0.2", "0-1") }).unwrap_err();
    assert!(
        refusal.to_string().ends_with("allows 0.5, of which 0.4 is reserved; the most that fits is 1ms/10ms")
    );
    assert_eq!(book.granted(&name("web"), &cap(50))[0].budget, Duration::from_millis(4));
    assert_eq!(book.granted(&name("web"), &cap(10))[0].budget, Duration::from_millis(1));
}

#[test]
fn random_requests_never_overbook_and_the_offer_in_a_refusal_is_the_most_that_fits() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut book = book(&[]);
    let mut offers = 0;
    for _ in 0..3000 {
        let path = name(&format!("p{}", random.u32(0..12)));
        book.release(&path);
        book.commit();
        let (first, budget) = (random.u32(0..4), random.u32(50..20_000) >> random.u32(0..3));
        let mut wanted =
            request(&format!("{}us/10ms", budget.max(150)), &format!("{first}-{}", random.u32(first..4)));
        wanted.reservation.parallel = (random.u32(0..5) == 0).then(|| random.u32(1..4));

        if let Err(refusal) = book.admit(&path, &wanted) {
            let refusal = refusal.to_string();
            let Some((_, offer)) = refusal.split_once("fits is ") else { continue };
            let offer = Reservation::parse(offer, None).unwrap().budget;
            wanted.reservation.budget = offer + Duration::from_micros(1);
            assert!(book.admit(&path, &wanted).is_err(), "{refusal}");
            wanted.reservation.budget = offer;
            book.admit(&path, &wanted).unwrap();
            offers += 1;
        }
        let servers = &book.get(&path).unwrap().servers;
        assert_eq!(servers.iter().map(|server| server.budget).sum::<Duration>(), wanted.reservation.budget);
        assert!(servers.iter().all(|server| wanted.cpus.contains(&server.cpu)));
        assert!((0..4).all(|cpu| book.booked_on(cpu) <= book.reservable()));
        if random.bool() {
            book.roll_back();
            assert!(book.get(&path).is_none());
        }
    }
    assert!(offers > 100);
}
