"""The tools by which the model hands work to children and looks after its jobs."""
