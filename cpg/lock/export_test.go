package lock

// RegisterName lets a test pose as a member that is frozen.
var RegisterName = registerName
