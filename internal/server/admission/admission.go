// Package admission decides whether a caller may make a change now.
package admission
