//! The package beside heavier programs. Only `make soak` runs these, and each module has its own boot.

mod kubernetes;
mod latency;
mod runtimes;

use pathwarden_tests::outside;

/// A file that `guest/make-images` has made.
fn prepared(name: &str) -> String {
    outside(&format!("{}/{name}", std::env::var("PACKAGES").unwrap()))
}
