"""Tables of results that were made elsewhere, turned into runs and curves as a study has them."""
