//! What optimizing would do, and what it did.
