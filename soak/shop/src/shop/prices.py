LABEL = "<10>"
