//! One node image: a [`Request`] is checked into a [`Plan`], which is then baked.
//!
//! | file | does |
//! |---|---|
//! | [`bake`] | Calls the stages, in order. |
//! | [`plan`] | Lists what is settled before the slow part, and [`planner`] has each of those steps. |
//! | [`inputs`] | Reads the files and values that a [`request`] names. |
//! | [`older_lock`] | Compares those with a lock that another version of kbake wrote. |
//! | [`tree`] | Makes the empty tree that the stages fill. |
//! | [`output`] | Replaces the image in the output folder in one step. |
//! | [`ownership`] | Tells the files that kbake wrote there from the user's. |
//! | [`stamp`] | Tells whether the folder already holds the requested image. |

mod bake;
mod inputs;
mod older_lock;
mod output;
mod ownership;
mod plan;
mod planner;
mod request;
mod stamp;
mod tree;
mod version;

pub use self::bake::Baked;
pub use self::plan::{Plan, Summary};
pub use self::request::Request;
