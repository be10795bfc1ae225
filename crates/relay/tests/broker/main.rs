//! The broker in simulated time, one file for each part of the specification.

mod binding;
mod bridge;
mod claims;
mod discovery;
mod frames;
mod fuzz;
mod guards;
mod hub;
mod hub_abroad;
mod judge;
mod links;
mod messages;
mod properties;
mod scopes;
mod sim;
mod spawns;
mod stored;
mod turns;
mod wakes;
