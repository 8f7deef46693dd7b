//! Extends DWARF debug information to copies of code.
