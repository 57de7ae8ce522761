//! One node image: a [`Request`] is checked into a [`Plan`], which is then baked.
//!
//! | file | does |
//! |---|---|
//! | [`bake`] | Calls the stages, in order. |
//! | [`plan`] | Lists what is settled before the slow part, and [`planner`] has each of those steps. |
//! | [`inputs`] | Reads the files and values that a [`request`] names. |
//! | [`tree`] | Makes the empty tree that the stages fill. |
//! | [`output`], [`stamp`] | Replace the folder's image whole, and know when it is there already. |

mod bake;
mod inputs;
mod output;
mod plan;
mod planner;
mod request;
mod stamp;
mod tree;
mod version;

pub use self::bake::Baked;
pub use self::plan::{Plan, Summary};
pub use self::request::Request;
