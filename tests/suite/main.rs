//! The tests of the whole product, as one program so that it links once.
