"""The families of Flatland maps, and the lists of scenarios that are drawn from them."""
