//! Workers: long-lived programs that speak stable-context/1, on a pipe or over the network.

mod local;
mod remote;
mod requests;
mod session;

pub(crate) use self::local::Pool;
pub use self::remote::Applicant;
pub(crate) use self::remote::Remote;
