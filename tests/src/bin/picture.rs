//! Prints the README's picture of the case study.

use pathwarden_tests::{Lab, case_study};

fn main() {
    let lab = Lab::start();
    case_study::trace(&lab);
    println!("{}", std::fs::read_to_string("/run/case-study.svg").unwrap());
}
