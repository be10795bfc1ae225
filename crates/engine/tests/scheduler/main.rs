//! The scheduler in simulated time, against made-up agents and a made-up store.

mod context;
mod crashes;
mod failures;
mod limits;
mod people;
mod plans;
mod random;
mod sim;
mod steps;
mod world;
