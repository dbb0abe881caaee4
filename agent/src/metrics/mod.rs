//! `/metrics`, for Prometheus.

mod families;
mod http;

pub use http::Endpoint;
