//! Explains a rewrite as one HTML page.
