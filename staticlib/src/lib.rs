//! Springtail's runtime as `libspringtail_guest.a`. `include/springtail_guest.h` declares its functions.

pub use springtail_runtime::guest::services::*;
pub use springtail_runtime::heap::services::*;
pub use springtail_runtime::springtail_find_table;
