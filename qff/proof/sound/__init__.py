"""All that a bound rests on. A mistake here can make one false, so this is the code to audit."""
