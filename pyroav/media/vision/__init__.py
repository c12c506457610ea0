"""From pictures to mouth crops: finding faces, following them, and telling people apart."""
