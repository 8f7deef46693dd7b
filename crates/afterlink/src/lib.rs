//! A profile-guided post-link optimizer for Linux ELF.
